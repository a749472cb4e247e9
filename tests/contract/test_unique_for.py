"""`unique_for`: a completed job keeps its unique key for a while."""

import pytest

import treadle
from tests.support import advance, drain


def test_a_request_gets_the_completed_job_until_the_time_is_up(app, echo, ran):
    once = echo.using(unique=True, unique_for=3600)
    first = once.enqueue("a")
    advance(app, 3000)
    drain(app)
    advance(app, 3000)
    again, other = once.map("ab")
    assert (again, again.created, again.result(0), other.created) == (first, False, "a", True)
    advance(app, 700)
    assert once.enqueue("a").created
    drain(app)
    assert sorted(ran) == ["a", "a", "b"]


def test_the_key_outlasts_retention_but_not_a_delete(app, echo):
    app.keep = treadle.Keep(60)
    once = echo.using(unique=True, unique_for=3600)
    pruned, deleted = once.map("ab")
    drain(app)
    deleted.delete()
    advance(app, 120)
    drain(app)
    assert (app.jobs().total, once.enqueue("a"), once.enqueue("b").created) == (0, pruned, True)
    assert list(treadle.as_completed([pruned], 0)) == [pruned]
    with pytest.raises(treadle.JobNotFound):
        pruned.result(0)
    with pytest.raises(treadle.JobNotFound, match="keeps its key through unique_for"):
        once.prepare("a").then(app.task_named("after")).enqueue()


def test_a_job_that_has_started_takes_in_requests_and_a_failed_one_does_not(app):
    @app.task(retries=1, backoff=treadle.constant(60))
    def fetch():
        raise ValueError(once.enqueue().created)

    once = fetch.using(unique=True, unique_for=3600)
    job = once.enqueue()
    drain(app)
    assert (job.info().error, once.enqueue()) == ("ValueError: False", job)
    advance(app, 61)
    drain(app)
    assert (job.info().state, once.enqueue().created) == ("failed", True)


def test_it_needs_unique_and_no_debounce(echo):
    for options in ({}, {"unique": True, "debounce": 1}):
        with pytest.raises(treadle.InvalidOption, match="unique_for="):
            echo.using(unique_for=60, **options).enqueue()


def test_a_sleeping_job_takes_in_requests_after_a_later_one_was_cancelled(app):
    nap = app.task(name="nap")(lambda: treadle.current_job().sleep("nap", 60))
    once = nap.using(unique=True, unique_for=3600)
    job = once.enqueue()
    drain(app)
    assert nap.using(unique=True).enqueue().cancel()
    assert once.enqueue() == job
