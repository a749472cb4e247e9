"""Celery with late acknowledgement, the solo pool and a deep prefetch."""

import probe
from celery import Celery

app = Celery("yard", broker=probe.REDIS_URL)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=64)
job = app.task(name="job")(probe.tick)
flags = ["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--loglevel=ERROR"]

probe.main(work=lambda: app.worker_main(flags), one=job.delay)
