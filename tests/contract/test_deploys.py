"""In a rolling deploy, an old worker meets jobs from a producer that has a newer version of their task."""

from dataclasses import dataclass

import pytest

import treadle
from tests.support import advance, drain
from treadle.client.client import Client


@pytest.fixture
def new(app):
    """The next release of the app, on the same store."""
    new = treadle.App("memory://")
    Client.bind(new.client, app.client.engine)
    return new


@pytest.fixture
def send(app, new, ran):
    app.on_failure(lambda job, error: ran.append(type(error)))
    app.task(name="send", retries=0)(lambda to: ran.append("old"))
    return new.task(name="send", retries=0)(lambda to, urgent=False: ran.append("new"))


def test_the_job_waits_for_a_new_worker_and_says_why(app, new, send, ran):
    job = send.enqueue("ada", urgent=True)
    drain(app)
    info = job.info()
    assert (info.state, info.failures) == ("scheduled", 0)
    assert "urgent" in info.error
    advance(app, 2)
    drain(new)
    assert (job.info().state, ran) == ("completed", ["new"])


def test_it_fails_an_hour_after_its_first_offer(app, send, ran):
    job = send.enqueue("ada", urgent=True)
    advance(app, 7200)
    for _ in range(30):  # more than a history keeps
        drain(app)
        assert job.info().state == "scheduled"
        advance(app, 115)
    advance(app, 151)
    drain(app)
    assert (job.info().state, ran) == ("failed", [treadle.InvalidArguments])
    assert job.retry()
    drain(app)
    assert job.info().state == "scheduled"


def test_it_still_expires(app, new, send, ran):
    job = send.using(expires=60).enqueue("ada", urgent=True)
    drain(app)
    advance(app, 61)
    drain(new)
    assert (job.info().state, ran) == ("cancelled", [])
    assert "expired" in job.info().error


def test_a_bad_call_by_name_fails_at_once(app, new, ran):
    app.task(name="send")(lambda to: None)
    job = new.task_named("send").using(priority=1).enqueue("ada", urgent=True)
    drain(app)
    assert (job.info().state, job.info().attempts) == ("failed", 1)


def test_a_workflows_job_waits_too(app, new, send):
    first = new.task(name="first")(lambda: "ada")
    app.task(name="first")(lambda: "ada")
    job = first.prepare().then(send, urgent=True).enqueue()
    drain(app)
    assert job.info().state == "scheduled"


def test_an_item_of_a_new_shape_waits_alone(app, new, ran):
    @dataclass
    class Row:
        number: int

    @app.batch_task(name="save", retries=0)
    def old_save(rows: list[int]) -> None:
        ran.extend(rows)

    @new.batch_task(name="save", retries=0)
    def save(rows: list[int | Row]) -> None: ...

    jobs = save.map([1, Row(2), 3])
    drain(app)
    assert [job.info().state for job in jobs] == ["completed", "scheduled", "completed"]
    assert sorted(ran) == [1, 3]
