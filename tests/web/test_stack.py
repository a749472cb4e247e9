"""A job's stack over HTTP."""

import threading

import pytest

import treadle
from tests.support import eventually
from treadle.client import stacks
from treadle.web.client import Client


def test_the_client_gives_the_stack_or_the_librarys_errors(app, serve, monkeypatch):
    begun, release = threading.Event(), threading.Event()

    @app.task
    def waits():
        begun.set()
        release.wait()

    with Client(str(serve(token="t").base_url), token="t") as client:
        job = client.job(waits.enqueue().id)
        with pytest.raises(treadle.JobNotRunning, match="is pending"):
            job.stack()
        with app.worker(report_interval=0.05):
            try:
                eventually(begun.is_set)
                assert "in waits\n    release.wait()" in job.stack()
                monkeypatch.setattr(stacks, "_PATIENCE", 0)
                with pytest.raises(treadle.WorkerUnresponsive, match="did not answer"):
                    job.stack()
            finally:
                release.set()
