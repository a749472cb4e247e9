"""The shop's Treadle app, with its schedule and hooks. Its store is $TREADLE_URL."""

from collections.abc import Iterator

import treadle
from examples.from_celery import shop
from examples.from_celery.with_treadle import billing

app = treadle.App()
app.add(billing.tasks)
app.cron("0 3 * * *", billing.tidy.prepare(), name="tidy")


@app.on_enqueue
def send_request_id(job: treadle.OutgoingJob) -> None:
    # A job from the bridge already has the header that its Celery producer set.
    job.headers.setdefault("request_id", shop.request_id.get())


@app.middleware
def restore_request_id(job: treadle.CurrentJob) -> Iterator[None]:
    shop.request_id.set(job.headers.get("request_id", "none"))
    yield


@app.middleware
def note_lost_receipt(job: treadle.CurrentJob) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        if not job.retries_left:
            shop.record(job.args[0], "gave up")
        raise
