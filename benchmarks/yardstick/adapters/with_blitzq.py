"""BlitzQ in its reliable mode, which acknowledges jobs."""

import asyncio

import probe
import verbs
from blitzq import Queue, RetryPolicy, Serializer, Worker

queue = Queue(redis_url=probe.REDIS_URL, mode="reliable", serializer=Serializer(max_message_size=2**24))
retrying = {"retries": 3, "retry_policy": RetryPolicy(initial_delay=0)}
tasks = {name: queue.task(name=name, **retrying)(probe.body()) for name in probe.TASKS}


def placed(task, options):
    return tasks[task].options(**options) if options else tasks[task]


async def work():
    polling = {"schedule_poll_interval": 0.01} if probe.FLAKY else {}  # retries wait for this poll
    await Worker(queue, queues=probe.QUEUES, concurrency=probe.SLOTS, threads=probe.SLOTS, **polling).run()


async def one(call):
    return await placed(call.task, call.options).enqueue(*call.args)


async def bulk(calls):
    groups = verbs.grouped(calls)
    await asyncio.gather(*(placed(task, options).enqueue_many(rows) for task, options, rows in groups))


verbs.main(work=work, one=one, bulk=bulk, wait=lambda job: job.result())
