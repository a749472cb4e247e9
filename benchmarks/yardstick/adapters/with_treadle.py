"""Treadle with its defaults, through its public API only."""

import probe

import treadle

app = treadle.App(f"sqlite:///{probe.FOLDER}/treadle.db" if probe.ON_SQLITE else probe.REDIS_URL)
job = app.task(name="job")(probe.body)


async def aone(*args):
    await job.aenqueue(*args)


async def abulk(rows):
    await job.aenqueue_many(rows)


probe.main(
    work=lambda: app.worker(concurrency=probe.SLOTS).run(),
    one=aone if probe.ASYNC else job.enqueue,
    bulk=abulk if probe.ASYNC else job.enqueue_many,
)
