"""ArdiQ. Its lanes, with equal weights, stand for queues."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import probe
import verbs
from ardiq import Ardiq

weights = dict.fromkeys(probe.QUEUES, 1) if len(probe.QUEUES) > 1 else None
app = Ardiq(redis_url=probe.REDIS_URL, concurrency=probe.SLOTS, priorities=probe.QUEUES, weights=weights)
# A backoff of 0 would mean its default, of a second.
tasks = {name: app.task(name=name, backoff_ms=1)(probe.body()) for name in probe.TASKS}


def placed(call):
    return tasks[call.task].options(priority=call.options["queue"]) if call.options else tasks[call.task]


async def work():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(probe.SLOTS))  # sync jobs run there
    await app.run()


async def one(call):
    return await placed(call).enqueue(*call.args)


async def bulk(calls):
    await app.enqueue_many([placed(call).prepare(*call.args) for call in calls])


async def wait(job):
    return (await job.result(timeout=10)).value


verbs.main(work=work, one=one, bulk=bulk, wait=wait)
