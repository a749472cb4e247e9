"""PgQueuer as its tuning guide says: asyncpg, a pool to send, one connection to work, and large batches."""

import contextlib
import json

import asyncpg
import probe
import verbs
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, PgQueuer, Queries

queries = None


async def prepare():
    installer = Queries(AsyncpgDriver(await asyncpg.connect(probe.POSTGRES_URL)))
    await installer.install()
    await installer.optimize_autovacuum()


async def work():
    app = PgQueuer(AsyncpgDriver(await asyncpg.connect(probe.POSTGRES_URL)))

    @app.entrypoint("job")
    async def job(job):
        probe.plain(*json.loads(job.payload))

    await app.run(batch_size=1000)  # with no max_concurrent_tasks, which adds a count to each claim


@contextlib.asynccontextmanager
async def opened():
    global queries
    async with verbs.asyncpg_pool() as pool:
        queries = Queries(AsyncpgPoolDriver(pool))
        yield


async def one(call):
    await queries.enqueue("job", json.dumps(call.args).encode())


async def bulk(calls):
    payloads = [json.dumps(call.args).encode() for call in calls]
    await queries.enqueue(["job"] * len(calls), payloads, [0] * len(calls))


verbs.main(prepare=prepare, work=work, one=one, bulk=bulk, opened=opened())
