"""BlitzQ in its reliable mode, which acknowledges jobs."""

import probe
from blitzq import Queue, Worker

queue = Queue(redis_url=probe.REDIS_URL, mode="reliable")
job = queue.task(name="job")(probe.body)


async def work():
    await Worker(queue, concurrency=probe.SLOTS).run()


async def one(*args):
    await job.enqueue(*args)


async def bulk(rows):
    await job.enqueue_many(rows)


probe.main(work=work, one=one, bulk=bulk)
