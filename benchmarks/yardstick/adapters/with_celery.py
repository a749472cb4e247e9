"""Celery with late acknowledgement, the solo pool and a deep prefetch."""

import probe
import verbs
from celery import Celery

app = Celery("yard", broker=probe.REDIS_URL)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=64)
job = app.task(name="job")(probe.plain)
flags = ["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--loglevel=ERROR"]

verbs.main(work=lambda: app.worker_main(flags), one=lambda call: job.delay(*call.args))
