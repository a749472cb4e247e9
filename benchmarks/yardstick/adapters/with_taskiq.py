"""Taskiq on Redis streams, which acknowledge jobs."""

import asyncio

import probe
import verbs
from taskiq.receiver import Receiver
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(probe.REDIS_URL, consumer_id="0")
job = broker.task("job")(probe.body())


async def work():
    broker.is_worker_process = True
    await Receiver(broker, max_async_tasks=probe.SLOTS).listen(asyncio.Event())


async def one(call):
    await job.kiq(*call.args)


verbs.main(work=work, one=one)
