"""streaQ, with its defaults."""

import probe
import verbs
from streaq import Worker

worker = Worker(redis_url=probe.REDIS_URL, concurrency=probe.SLOTS)
job = worker.task(probe.body())


async def one(call):
    await job.enqueue(*call.args)


async def bulk(calls):
    await worker.enqueue_many([job.enqueue(*call.args) for call in calls])


verbs.main(work=worker.run_sync, one=one, bulk=bulk, opened=worker)
