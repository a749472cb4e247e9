"""Failures: retries and their waits, the history that they leave, and replay."""

import asyncio

import pytest

import treadle
from tests.support import advance, drain


def fail():
    raise ValueError(f"attempt {treadle.current_job().attempt}")


def waits_until_it_fails(app, job):
    waits = []
    drain(app)
    while (info := job.info()).state == "scheduled":
        waits.append((info.scheduled_for - info.history[-1].finished_at).total_seconds())
        advance(app, waits[-1] + 1)
        drain(app)
    assert info.state == "failed"
    return waits


def test_by_default_a_job_is_retried_three_times(app, define):
    job = define()(fail).enqueue()
    for wait, about in zip(waits_until_it_fails(app, job), [2, 10, 50], strict=True):
        assert 0.85 * about < wait < 1.1 * about + 2
    info = job.info()
    assert (info.attempts, info.failures, info.error) == (4, 4, "ValueError: attempt 4")
    assert [(each.number, each.outcome, each.error) for each in info.history] == [
        (n, "failed", f"ValueError: attempt {n}") for n in (1, 2, 3, 4)
    ]
    assert all("in fail" in each.traceback and each.started_at <= each.finished_at for each in info.history)
    assert info.finished_at is not None


@pytest.mark.parametrize(
    ("backoff", "expected"),
    [
        (treadle.exponential(100, cap=300, jitter=0), [100, 200, 300]),
        (treadle.linear(100), [100, 200, 300]),
        (treadle.constant(100), [100, 100, 100]),
        (lambda failures: 1000 / failures, [1000, 500, 333]),
    ],
)
def test_each_backoff_sets_the_waits(app, backoff, expected):
    job = app.task(backoff=backoff)(fail).enqueue()
    assert waits_until_it_fails(app, job) == pytest.approx(expected, abs=5)


def test_a_job_that_recovers_keeps_its_history_and_loses_its_error(app, define):
    @define(backoff=treadle.constant(0))
    def flaky():
        return "fine" if treadle.current_job().attempt == 3 else fail()

    job = flaky.enqueue()
    drain(app)
    info = job.info()
    assert (info.result, info.attempts, info.error, info.traceback) == ("fine", 3, None, None)
    assert [each.outcome for each in info.history] == ["failed", "failed", "completed"]


def test_one_job_can_have_its_own_number_of_retries(app):
    task = app.task(retries=1, backoff=treadle.constant(0))(fail)
    jobs = [task.using(retries=0).enqueue(), task.enqueue(), task.using(retries=40).enqueue()]
    drain(app)
    assert [job.info().attempts for job in jobs] == [1, 2, 41]
    assert [each.number for each in jobs[2].info().history] == list(range(17, 42))


def test_retry_spends_no_retry(app, define):
    @define(retries=0)
    def patient():
        if treadle.current_job().attempt < 3:
            raise treadle.Retry(delay=100)
        return "ready"

    job = patient.enqueue()
    for _ in range(2):
        drain(app)
        info = job.info()
        assert (info.state, info.failures, info.error) == ("scheduled", 0, None)
        advance(app, 101)
    drain(app)
    assert job.result(0) == "ready"


def test_fail_skips_the_retries(app, call, define):
    @define(retries=9)
    def hopeless():
        raise treadle.Fail("no such account")

    job = hopeless.enqueue()
    drain(app)
    with pytest.raises(treadle.JobFailed, match="no such account") as caught:
        call(job.result)
    assert "in hopeless" in caught.value.traceback
    assert job.info().attempts == 1


@pytest.mark.parametrize("retry_on", [LookupError, (OSError, KeyError), lambda error: "'k'" in str(error)])
def test_only_the_errors_in_retry_on_are_retried(app, retry_on):
    @app.task(retry_on=retry_on)
    def raises(covered):
        raise KeyError("k") if covered else ValueError("v")

    jobs = raises.map([True, False])
    drain(app)
    assert [job.info().state for job in jobs] == ["scheduled", "failed"]


@pytest.mark.parametrize(
    "option", [{"backoff": lambda n: 1 / 0}, {"backoff": str}, {"retry_on": lambda e: 1 / 0}]
)
def test_a_policy_that_raises_fails_the_job_with_its_own_error(app, option):
    job = app.task(**option)(fail).enqueue()
    drain(app)
    assert (job.info().state, job.info().error) == ("failed", "ValueError: attempt 1")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_no_exception_stops_the_worker(app, define, echo):
    errors = [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), GeneratorExit(), StopIteration()]
    errors += [Unprintable(), ValueError("\ud800\0\n"), ValueError("x" * 10**6)]

    @define(retries=0)
    def raises(n):
        raise errors[n]

    jobs, after = raises.map(range(len(errors))), echo.enqueue(1)
    with app.worker(concurrency=1, grace=0):
        assert after.result(10) == 1
    for job, error in zip(jobs, errors, strict=True):
        info = job.info()
        assert info.state == "failed"
        assert type(error).__name__ in info.error
        assert len(info.traceback) < 20_000


def test_an_unstorable_result_fails_without_running_again(app, define):
    @define()
    def opaque():
        return object()

    job = opaque.enqueue()
    drain(app)
    assert (job.info().state, job.info().attempts) == ("failed", 1)
    assert "cannot be stored" in job.info().error


def test_replay_restores_the_retries_and_keeps_the_history(app, call):
    job = app.task(retries=1, backoff=treadle.constant(0))(fail).enqueue()
    drain(app)
    assert call(job.retry)
    info = job.info()
    assert (info.state, info.attempts, info.failures, info.finished_at) == ("pending", 2, 0, None)
    drain(app)
    assert [each.error for each in job.info().history] == [f"ValueError: attempt {n}" for n in (1, 2, 3, 4)]


def test_failed_jobs_are_replayed_in_bulk(app, call, broken, echo):
    other = app.task(retries=0, name="other")(fail)
    broken.using(queue="a").map(range(300))
    other.using(queue="a").enqueue()
    broken.using(queue="b").map(range(2))
    echo.using(queue="a").enqueue()
    drain(app)
    assert call(app.queue("a").retry_failed, task="other") == 1
    assert call(app.queue("a").retry_failed) == 300
    assert (app.queue("a").counts()["pending"], app.queue("b").counts()["failed"]) == (301, 2)
    assert call(app.retry_jobs) == 2
    assert call(app.retry_jobs) == 0


def test_a_failure_is_logged_with_its_control_characters_spelt_out(app, caplog):
    @app.task(retries=0)
    def parse(text):
        raise ValueError(text)

    parse.enqueue("\x1b[2J")
    drain(app)
    assert caplog.messages[-1].endswith("ValueError: \\x1b[2J")
