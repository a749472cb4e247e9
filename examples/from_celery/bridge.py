"""The Treadle app, which also runs what the shop's remaining Celery producers send."""

import os

from examples.from_celery.with_treadle.app import app
from treadle.ingest import sources


@app.stream(name="from-celery")
def from_celery(cursor):
    return sources.celery_queue(os.environ["CELERY_BROKER_URL"], "celery", cursor)
