"""gylo as in its own benchmark, but with one Python child instead of one for each core."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import gylo
import probe
import verbs

app = gylo.Gylo()
job = app.task(name="job")(probe.body())
GYLO = [Path(sys.executable).with_name("gylo"), "--database-url", probe.POSTGRES_URL]


def prepare():
    subprocess.run([*GYLO, "migrate"], check=True)


def work():
    os.environ["TMPDIR"] = str(Path.cwd())  # for its socket
    os.execv(GYLO[0], [*GYLO, "worker", "--app", "with_gylo:app", "--processes", "1"])


@contextlib.asynccontextmanager
async def opened():
    async with verbs.asyncpg_pool() as pool:
        app.bind(pool)
        yield


async def one(call):
    await job.submit(*call.args)


async def bulk(calls):
    async with app.borrow() as connection:
        await job.enqueue_many(connection, [(call.args, {}) for call in calls])


if __name__ == "__main__":  # the worker's child imports this file
    verbs.main(prepare=prepare, work=work, one=one, bulk=bulk, opened=opened())
