"""SAQ on Redis."""

import probe
import verbs
from saq import Queue, Worker

queue = Queue.from_url(probe.REDIS_URL)


async def job(ctx, *, number, payload):
    probe.plain(number, payload)


async def work():
    await Worker(queue, functions=[job], concurrency=50).start()  # 100 overflows redis-py's pool


async def one(call):
    await queue.enqueue("job", number=call.args[0], payload=call.args[1])


verbs.main(work=work, one=one)
