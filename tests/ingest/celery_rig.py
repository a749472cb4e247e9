"""A real Celery app for the bridge's tests. A Celery worker can load it as `tests.ingest.celery_rig:worker_app`."""

import os

from celery import Celery


def celery_app(url, prefix="", **options):
    """Return a Celery app whose keys all start with `prefix`."""
    app = Celery(broker=url, set_as_current=False)
    app.conf.broker_transport_options = {"global_keyprefix": prefix, **options}
    return app


if broker := os.environ.get("TEST_BROKER"):
    worker_app = celery_app(broker, os.environ["TEST_PREFIX"])

    @worker_app.task(name="keep", bind=True)
    def keep(self, value):
        if value == "retried":
            self.retry(args=["again"], countdown=0, queue="moved")
        with worker_app.connection_for_write() as connection:
            connection.default_channel.client.rpush("ran", value)
