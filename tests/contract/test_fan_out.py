"""Fan-out that tolerates failure: `as_completed`, and `gather` with `return_exceptions`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import treadle
from tests.support import advance, drain
from treadle import JobCancelled, JobFailed, gather
from treadle.engines.ops import Blocking


def test_as_completed_gives_jobs_as_they_end_in_any_way(app, echo, broken):
    slow, deleted, cancelled = echo.using(delay=600).map(range(3))
    failed, done = broken.enqueue(), echo.enqueue()
    ended = treadle.as_completed(iter([slow, deleted, cancelled, failed, done, done]), timeout=30)
    assert len(ended) == 6
    cancelled.cancel()
    assert next(ended) == cancelled
    deleted.delete()
    assert next(ended) == deleted
    with app.worker():
        assert sorted(next(ended).id for _ in range(3)) == [failed.id, done.id, done.id]
        slow.retry()
        assert list(ended) == [slow]


def test_as_completed_misses_none_of_many(app, echo):
    async def collect():
        return [job async for job in treadle.aas_completed(jobs, 60)]

    jobs = echo.map(range(2500))
    with app.worker():
        ended = asyncio.run(collect())
    assert sorted(ended, key=lambda job: job.key) == jobs


def test_as_completed_gives_what_has_ended_before_it_times_out(app, echo):
    jobs = echo.map(range(1500))
    jobs[-1].cancel()
    ended = treadle.as_completed(jobs, timeout=0)
    assert next(ended) == jobs[-1]
    with pytest.raises(treadle.ResultTimeout, match="1,499 of 1,500"):
        next(ended)
    assert list(treadle.as_completed([])) == []
    with pytest.raises(treadle.InvalidOption, match="a Job"):
        treadle.as_completed([jobs[0].id])


def test_a_job_can_use_as_completed_on_one_slot(app, echo):
    fan_out = app.task(name="t")(
        lambda: sum(job.result() for job in treadle.as_completed(echo.map(range(5))))
    )
    with app.worker(concurrency=1):
        assert fan_out.enqueue().result(20) == 10


def test_a_tolerant_gather_passes_errors_on_as_values(app, echo, broken):
    @app.task
    def report(results: list[int | JobFailed | JobCancelled]):
        return results

    members = [echo.prepare(1), broken.prepare(2), broken.prepare(3).then(echo)]
    members += [echo.using(id=name, delay=60).prepare() for name in ("cancelled", "deleted")]
    job = gather(members, return_exceptions=True).then(report).enqueue()
    drain(app)
    assert job.info().state == "waiting"
    app.job("cancelled").cancel()
    app.job("deleted").delete()
    drain(app)
    results = job.result(0)
    assert list(map(type, results)) == [int, JobFailed, JobFailed, JobCancelled, JobCancelled]
    assert "bad 2" in str(results[1])
    assert "ValueError: bad 3" in results[2].traceback


def test_a_large_tolerant_gather_keeps_its_order(app, echo, broken):
    members = [(echo if number % 100 else broken).prepare(number) for number in range(1100)]
    job = gather(members, return_exceptions=True).enqueue()
    drain(app)
    got = [None if isinstance(each, JobFailed) else each for each in job.result(0)]
    assert got == [number if number % 100 else None for number in range(1100)]


def test_a_failure_before_a_tolerant_gather_is_not_tolerated(app, echo, broken, ran):
    both = gather([echo, broken], return_exceptions=True)
    stopped, passed = broken.prepare().then(both).then(echo).enqueue(), echo.prepare(7).then(both).enqueue()
    drain(app)
    assert (stopped.info().state, ran) == ("failed", [7, 7])
    assert list(map(type, passed.result(0))) == [int, JobFailed]


@pytest.mark.parametrize("inherits", [False, True])
def test_a_tolerant_gather_is_cancelled_and_resumed_with_its_tag(app, echo, inherits):
    members = [echo.prepare(1), echo.using(delay=60).prepare(10), echo.using(queue="later").prepare(100)]
    flow = treadle.gather(members, return_exceptions=True).then(echo)
    if inherits:
        starter = app.task(name="starter")(lambda: flow.enqueue().id).using(tags=["sum"]).enqueue()
        drain(app, queues=["default"])
        job = app.job(starter.result(0))
    else:
        job = flow.using(tags=["sum"]).enqueue()
        drain(app, queues=["default"])
    app.tag("sum").cancel()
    drain(app, queues=["default"])
    app.retry_jobs("cancelled", tag="sum")
    drain(app, queues=["default"])
    assert job.info().state == "waiting"
    drain(app)
    assert job.result(0) == [1, 10, 100]


@pytest.mark.parametrize("shape", ["plain", "nested", "child"])
def test_a_bulk_cancel_reaches_a_tolerant_gather_before_a_worker_can(app, echo, monkeypatch, shape):
    flow = gather([echo.using(delay=60).prepare(number) for number in range(2)], return_exceptions=True)

    @app.task(name="caller")
    def caller():
        with suppress(JobCancelled):
            treadle.current_job().call("members", flow)

    shapes = {"plain": flow, "nested": gather([flow], return_exceptions=True), "child": caller.prepare()}
    shapes[shape].using(tags=["sum"]).enqueue()
    drain(app)
    monkeypatch.setattr("treadle.client.actions._CHANGED_AT_ONCE", 1)
    monkeypatch.setattr("treadle.client.actions._pause_after", lambda _: Blocking(drain, app))
    assert app.cancel_jobs(tag="sum") == app.jobs(tag="sum").total
    assert app.jobs("completed").total == 0


def test_retrying_the_last_job_revives_the_members_of_a_cancelled_tolerant_gather(app, echo):
    members = [echo.prepare(1), echo.prepare(2), echo.using(id="deleted").prepare(3)]
    job = gather(members, return_exceptions=True).then(echo).using(tags=["sum"]).enqueue()
    app.tag("sum").cancel()
    assert app.job("deleted").delete() and job.retry()
    drain(app)
    *numbers, deleted = job.result(0)
    assert (numbers, type(deleted)) == ([1, 2], JobCancelled)


def test_a_tolerant_gather_waits_for_a_retried_member_through_one_return_job(app, echo):
    member = echo.using(queue="slow", id="member").prepare(2)
    job = gather([echo.prepare(1), member], return_exceptions=True).enqueue()
    assert app.job("member").cancel() and app.job("member").retry()
    for _ in range(3):
        drain(app, queues=["default"])
        advance(app, 7 * 3600)
    assert app.jobs("waiting", task="treadle.return").total == 1
    drain(app)
    assert job.result(0) == [1, 2]


def test_tasks_or_threads_that_share_as_completed_get_each_job_once(app, echo):
    jobs = echo.map(range(1500))
    drain(app)

    async def read_all(ended):
        return [job async for job in ended]

    async def in_tasks(ended):
        return await asyncio.gather(read_all(ended), read_all(ended))

    with ThreadPoolExecutor() as pool:
        by_threads = pool.map(list, [treadle.as_completed(jobs, 30)] * 2)
    for first, second in (by_threads, asyncio.run(in_tasks(treadle.as_completed(jobs, 30)))):
        assert sorted(job.key for job in first + second) == [job.key for job in jobs]
