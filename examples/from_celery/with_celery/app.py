"""The shop's Celery app, with its schedule and signals."""

import os

from celery import Celery, signals
from celery.schedules import crontab

from examples.from_celery import shop

url = os.environ["CELERY_BROKER_URL"]
app = Celery("shop", broker=url, backend=url, include=["examples.from_celery.with_celery.billing"])
app.conf.beat_schedule = {"tidy": {"task": "billing.tidy", "schedule": crontab(minute=0, hour=3)}}


@signals.before_task_publish.connect
def send_request_id(headers, **_):
    headers["request_id"] = shop.request_id.get()


@signals.task_prerun.connect
def restore_request_id(task, **_):
    shop.request_id.set(task.request.get("request_id"))


@signals.task_failure.connect
def note_lost_receipt(exception, args, **_):
    if isinstance(exception, ConnectionError):
        shop.record(args[0], "gave up")
