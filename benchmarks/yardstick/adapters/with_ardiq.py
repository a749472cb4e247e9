"""ArdiQ, with its defaults."""

import probe
from ardiq import Ardiq

app = Ardiq(redis_url=probe.REDIS_URL, concurrency=probe.SLOTS)
job = app.task(name="job")(probe.body)


async def work():
    await app.run()


async def one(*args):
    await job.enqueue(*args)


async def bulk(rows):
    await app.enqueue_many([job.prepare(*row) for row in rows])


probe.main(work=work, one=one, bulk=bulk)
