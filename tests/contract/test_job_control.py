"""One job from outside: waiting for it, its progress, and cancel, retry and delete in every state."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.support import advance, drain, eventually


@pytest.fixture
def no_polling(monkeypatch):
    """So that only a wake-up can end a wait in time."""
    monkeypatch.setattr("treadle.client.results._POLL", 60)


@pytest.fixture(params=["scheduled", "pending", "completed", "failed", "cancelled"])
def state(request):
    return request.param


@pytest.fixture
def job(app, echo, broken, ran, state):
    job = (broken if state == "failed" else echo).using(delay=60 if state == "scheduled" else 0).enqueue(1)
    if state == "cancelled":
        job.cancel()
    elif state != "pending":
        drain(app)
    assert job.info().state == state
    ran.clear()
    return job


def occupied(app):
    return {state: count for state, count in app.queue().counts().items() if count}


def test_cancel_stops_only_an_unfinished_job(app, call, job, state, ran):
    unfinished = state in ("scheduled", "pending")
    assert call(job.cancel) is unfinished
    advance(app, 61)
    drain(app)
    assert (occupied(app), ran) == ({"cancelled" if unfinished else state: 1}, [])
    assert job.info().finished_at is not None


def test_delete_removes_a_job_in_any_state(app, call, job, ran):
    assert call(job.delete) is True
    advance(app, 61)
    drain(app)
    assert (occupied(app), ran, app.queues()) == ({}, [], [])
    assert (call(job.delete), call(job.cancel), call(job.retry)) == (False, False, False)
    for read in (job.info, job.result):
        with pytest.raises(treadle.JobNotFound):
            call(read)


def test_retry_runs_a_job_once_and_now(app, job, state, ran):
    assert job.retry() is (state in ("scheduled", "failed", "cancelled"))
    assert occupied(app) == {"completed" if state == "completed" else "pending": 1}
    drain(app)
    advance(app, 61)
    drain(app)
    assert ran == ([] if state in ("completed", "failed") else [1])


@pytest.mark.parametrize("action", ["cancel", "delete", "replace"])
@pytest.mark.parametrize("kind", ["thread", "coroutine"])
def test_a_running_job_is_told_to_stop_and_its_value_is_dropped(app, echo, action, kind):
    started, stopped = threading.Event(), threading.Event()

    def thread():
        started.set()
        eventually(lambda: treadle.current_job().cancelled)
        with pytest.raises(treadle.JobCancelled):
            treadle.current_job().progress(1)
        stopped.set()
        return "too late"

    async def coroutine():
        started.set()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            stopped.set()
        return "too late"

    job = app.task(thread if kind == "thread" else coroutine).using(id="x").enqueue()
    with app.worker(concurrency=1) as worker:
        assert started.wait(15)
        info = job.info()
        assert (info.state, info.worker, info.attempts) == ("processing", worker.id, 1)
        assert info.started_at is not None
        assert not job.retry()
        assert not echo.using(id="x").enqueue().created
        if action == "replace":
            assert echo.using(id="x", on_conflict="replace").enqueue("new").result(15) == "new"
        else:
            assert getattr(job, action)()
        assert stopped.wait(15)
        assert echo.enqueue("next").result(15) == "next"
    left = [(info.state, info.result) for info in app.jobs(task=info.task)]
    assert left == ([] if action == "delete" else [("cancelled", None)])


def test_a_job_cancelled_and_retried_while_running_records_only_the_new_run(app):
    runs, release = [], threading.Event()

    @app.task
    def slow():
        runs.append(mine := object())
        if mine is runs[0]:
            release.wait(15)
            return "first"
        return "second"

    job = slow.enqueue()
    with app.worker():
        eventually(lambda: runs)
        assert job.cancel() and job.retry()
        release.set()
        assert job.result(15) == "second"


def test_a_wait_times_out_and_says_what_the_job_lacks(app, call, echo):
    job = echo.enqueue()
    for timeout in (0, 0.02):
        with pytest.raises(TimeoutError, match=r"still pending.*Is a worker for echo"):
            call(job.result, timeout=timeout)
    assert job.info().state == "pending"


@pytest.mark.parametrize(
    ("end", "error"),
    [
        ("complete", None),
        ("fail", treadle.JobFailed),
        ("cancel", treadle.JobCancelled),
        ("delete", treadle.JobNotFound),
    ],
)
def test_every_end_wakes_the_waiter(app, call, echo, broken, no_polling, end, error):
    job = (broken if end == "fail" else echo).enqueue(7)
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(call, job.result, 20)
        eventually(app.client.engine.wakeups.awaited)
        if end in ("cancel", "delete"):
            getattr(job, end)()
        else:
            drain(app)
        if error:
            assert type(waiter.exception(10)) is error
        else:
            assert waiter.result(10) == 7


def test_many_waiters_each_get_their_value(app, echo, no_polling):
    async def main():
        jobs = await echo.amap(range(40))
        waits = [asyncio.create_task(job.aresult(20)) for job in jobs * 2]
        abandoned = asyncio.create_task(jobs[0].aresult())
        await asyncio.sleep(0)
        abandoned.cancel()
        async with app.worker():
            return await asyncio.wait_for(asyncio.gather(*waits), 10)

    assert asyncio.run(main()) == [*range(40)] * 2


def test_progress_shows_while_the_job_runs_and_stays(app):
    release = threading.Event()

    @app.task
    def long():
        job = treadle.current_job()
        job.progress(40, 100, "scaling")
        release.wait(15)
        for _ in range(1000):
            job.advance(1)

    job = long.enqueue()
    assert job.info().progress is None
    with app.worker():
        assert eventually(lambda: job.info().progress) == treadle.Progress(40, 100, "scaling")
        release.set()
        job.result(15)
    assert job.info().progress == treadle.Progress(1040, 100, "scaling")


def test_a_failed_job_shows_how_far_it_got_until_it_is_replayed(app, define):
    @define(retries=0)
    def halfway():
        treadle.current_job().progress(0.5, message='naïve "text"\n')
        treadle.current_job().progress(float("nan"))

    job = halfway.enqueue()
    drain(app)
    assert job.info().progress == treadle.Progress(0.5, None, 'naïve "text"\n')
    assert "finite" in job.info().error
    job.retry()
    assert job.info().progress is None
