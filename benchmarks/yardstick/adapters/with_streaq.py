"""streaQ, with its defaults."""

import probe
from streaq import Worker

worker = Worker(redis_url=probe.REDIS_URL, concurrency=probe.SLOTS)
job = worker.task(probe.body)


async def one(*args):
    await job.enqueue(*args)


async def bulk(rows):
    await worker.enqueue_many([job.enqueue(*row) for row in rows])


probe.main(work=worker.run_sync, one=one, bulk=bulk, opened=worker)
