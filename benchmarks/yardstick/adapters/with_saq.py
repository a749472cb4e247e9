"""SAQ on Redis."""

import probe
from saq import Queue, Worker

queue = Queue.from_url(probe.REDIS_URL)


async def job(ctx, *, sent_at, payload):
    probe.tick(sent_at, payload)


async def work():
    await Worker(queue, functions=[job], concurrency=50).start()  # 100 overflows redis-py's pool


async def one(sent_at, payload):
    await queue.enqueue("job", sent_at=sent_at, payload=payload)


probe.main(work=work, one=one)
