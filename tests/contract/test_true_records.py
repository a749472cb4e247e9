"""What is recorded of a job, and what a call on it reports, is what really happened."""

import math
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import Limit


def test_waiting_for_a_job_that_is_gone_is_refused(app, echo, call):
    parent, other = echo.map([1, 2])
    drain(app)
    parent.delete()
    waiting = echo.using(after=[other, parent])
    for enqueue, *args in [
        (waiting.enqueue, 3),
        (waiting.map, [3, 4]),
        (waiting.prepare(3).then(echo).enqueue,),
    ]:
        with pytest.raises(treadle.JobNotFound, match=parent.id):
            call(enqueue, *args)
    assert app.jobs().total == 1


def test_deleting_a_job_that_has_just_completed_cancels_no_dependant(app, echo):
    first = app.task(name="first", queue="first")(lambda: None).enqueue()
    echo.using(after=first).map(range(3000))
    with app.worker(["first"]):
        eventually(lambda: first.info().state == "completed")
        assert first.delete()
    assert app.queue().counts()["pending"] == 3000


def test_retrying_a_blocked_job_retries_what_blocks_it(app, echo, call, ran):
    @app.task(retries=0)
    def flaky(name):
        ran.append(name)
        assert ran.count(name) > 1

    last = treadle.gather([flaky.prepare("a"), flaky.prepare("b")]).then(echo).then(echo).enqueue()
    drain(app)
    assert app.retry_jobs(task=echo.name) == 0
    assert call(last.retry)
    drain(app)
    assert last.result(0) == [None, None]


def test_a_quick_job_that_fails_ends_after_it_began(app):
    @app.task(retries=0)
    def fails():
        raise ValueError

    with app.worker():
        for _ in range(10):
            with pytest.raises(treadle.JobFailed):
                (job := fails.enqueue()).result(10)
            assert job.info().started_at <= job.info().finished_at


def test_retrying_a_job_that_can_never_run_changes_nothing(app, echo, broken):
    failed, deleted = broken.enqueue(), echo.using(delay=60).enqueue()
    last = echo.using(after=[deleted, failed]).enqueue()
    deleted.delete()
    drain(app)
    assert not last.retry()
    assert (last.info().state, failed.info().state) == ("cancelled", "failed")


@pytest.mark.parametrize("how", ["cancel", "replace"])
def test_a_job_that_is_cancelled_as_it_runs_has_one_interrupted_attempt(app, ran, how):
    release = threading.Event()
    task = app.task(name="slow")(lambda: ran.append(1) or release.wait(30))
    with app.worker() as worker:
        job = task.using(id="only").enqueue()
        eventually(lambda: ran)
        job.cancel() if how == "cancel" else task.using(id="only", on_conflict="replace", delay=60).enqueue()
        release.set()
    info = job.info()
    assert (info.state, info.attempts, info.failures, info.worker) == ("cancelled", 1, 0, worker.id)
    assert [attempt.outcome for attempt in info.history] == ["interrupted"]
    assert info.created_at <= info.started_at <= info.finished_at


@pytest.fixture
def set_back(app):
    """A job has been stored under a clock that was a day fast, and the clock is now right again."""
    advance(app, 86_400)
    app.task_named("stray").enqueue()
    advance(app, -86_400)


def test_times_are_right_again_once_the_clock_is(app, echo, set_back):
    mixed = [echo.prepare(), echo.using(priority=1).prepare()]
    jobs = [
        echo.enqueue(),
        *echo.map([1, bytes(5000)]),
        *echo.enqueue_many(mixed),
        echo.using(delay=1).enqueue(),
    ]
    assert all(abs(job.info().created_at - datetime.now(UTC)) < timedelta(minutes=1) for job in jobs)
    debounced = echo.using(unique="key", debounce=7200, max_wait=600)
    debounced.enqueue()
    assert debounced.enqueue().info().scheduled_for < datetime.now(UTC) + timedelta(seconds=601)


@pytest.mark.parametrize("task", ["stray", "save"])
def test_a_partial_batch_does_not_wait_for_a_clock_that_was_fast(app, set_back, ran, task):
    @app.batch_task(name=task, every=0.05)
    def save(items):
        ran.append(items)

    with app.worker():
        save.enqueue(1).result(10)


@pytest.mark.parametrize("option", ["limit", "lane_limit"])
def test_a_stall_before_the_function_begins_does_not_break_a_rate(app, ran, option):
    stalls, period = iter([0.5, 0.4]), 0.6

    @app.middleware
    def stall(job):
        time.sleep(next(stalls, 0))
        yield

    task = app.task(name="call", **{option: Limit(rate=(2, period))})(lambda: ran.append(time.monotonic()))
    jobs = task.using(lane="a").enqueue_many([()] * 5)
    drain(app)
    assert min(later - earlier for earlier, later in zip(ran, ran[2:], strict=False)) >= period - 0.01
    assert [job.info().attempts for job in jobs] == [1] * 5


@pytest.mark.parametrize("option", ["limit", "lane_limit"])
def test_a_start_that_was_too_late_is_not_counted(app, ran, option):
    @app.middleware
    def always_slow(job):
        time.sleep(0.2 * (job.id == jobs[1].id))
        yield

    task = app.task(name="call", **{option: Limit(rate="3/d")})(lambda: ran.append(1))
    jobs = task.using(lane="a").enqueue_many([()] * 4)
    with app.worker():
        eventually(lambda: len(ran) == 3)
    assert [job.info().state for job in jobs] == ["completed"] * 3 + ["pending"]


@pytest.mark.parametrize("retried", [False, True])
def test_a_prefetched_job_that_is_cancelled_has_no_attempt(app, retried, monkeypatch):
    monkeypatch.setattr("treadle.worker.dispatch.session._SYNC_EVERY", math.inf)
    holding, done = threading.Event(), threading.Event()

    @app.task(retries=0)
    def work(first):
        if first:
            holding.set()
            done.wait(20)
        return treadle.current_job().attempt

    first, second = work.map([True, False])
    worker = app.worker(concurrency=1)
    dispatcher = worker._dispatcher
    hand_back = dispatcher.claimed.hand_back_prefetched
    dispatcher._prefetch.jobs_to_claim = lambda waiting: 2 if not dispatcher.claimed.total else 1 - waiting
    # The second job stays prefetched until the worker hears of a cancel, however slow this test is.
    dispatcher.claimed.hand_back_prefetched = lambda claimed_before=None: claimed_before or hand_back()
    with worker:
        assert holding.wait(20) and second.info().state == "processing"
        second.cancel()
        if retried:
            second.retry()
        eventually(lambda: not second.info().history)
        done.set()
        second.retry()
        assert (first.result(20), second.result(20)) == (1, 1)
