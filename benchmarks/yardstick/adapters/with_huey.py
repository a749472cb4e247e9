"""Huey removes a job before it runs it: at most once, so it has less to do than the others."""

import probe
from huey import RedisHuey, SqliteHuey

huey = SqliteHuey(filename=f"{probe.FOLDER}/huey.db") if probe.ON_SQLITE else RedisHuey(url=probe.REDIS_URL)
job = huey.task()(probe.tick)

probe.main(work=lambda: huey.create_consumer(workers=1).run(), one=job)
