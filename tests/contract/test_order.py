"""When jobs run: priorities, arrival order, fairness between queues, delays and pauses."""

import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

import treadle
from tests.support import advance, drain, eventually

PRIORITIES = [2**53, 2**53 - 1, 10**15 + 1, 10**15, 2**31, 1, 0, -1, -(10**15), 1 - 2**53, -(2**53)]


def test_jobs_run_by_priority_and_then_arrival_across_tasks(app, ran):
    tasks = [app.task(name=name)(lambda n: ran.append(n)) for name in "abc"]
    rng = random.Random(1)
    priorities = [rng.choice(PRIORITIES) for _ in range(300)]
    calls = [rng.choice(tasks).using(priority=priority).prepare(n) for n, priority in enumerate(priorities)]
    jobs = [call.enqueue() for call in calls[:30]] + tasks[0].enqueue_many(calls[30:])
    drain(app, concurrency=1)
    assert ran == sorted(range(300), key=lambda n: -priorities[n])
    stored = {info.id: info.priority for info in app.jobs(limit=300)}
    assert [stored[job.id] for job in jobs] == priorities


def test_a_job_keeps_its_priority_through_a_delay_and_a_replay(app, echo, ran):
    echo.enqueue("plain")
    echo.using(priority=2**53 - 1, delay=60).enqueue("delayed")
    replayed = echo.using(priority=2**53).enqueue("replayed")
    replayed.cancel()
    replayed.retry()
    advance(app, 61)
    drain(app, concurrency=1)
    assert ran == ["replayed", "delayed", "plain"]


def test_a_busy_queue_starves_no_other(app, echo, ran):
    echo.using(queue="busy", priority=9).map(["busy"] * 3000)
    for queue in ("a", "z"):
        echo.using(queue=queue, priority=-9).enqueue(queue)
    drain(app, concurrency=1)
    assert len(ran) == 3002
    assert max(ran.index("a"), ran.index("z")) < 1500


def test_a_worker_takes_only_its_queues(app, echo, ran):
    for queue in ("a", "ab", "b", "default"):
        echo.using(queue=queue).enqueue(queue)
    drain(app, queues=["a", "b"])
    assert sorted(ran) == ["a", "b"]


@pytest.mark.parametrize(
    "when",
    [
        lambda: {"delay": 600},
        lambda: {"delay": timedelta(minutes=10)},
        lambda: {"at": datetime.now(timezone(timedelta(hours=-7))) + timedelta(minutes=10)},
    ],
)
def test_a_delayed_job_runs_when_it_is_due(app, when):
    task = app.task(name="t")(lambda: treadle.current_job().scheduled_for)
    job = task.using(**when()).enqueue()
    info = job.info()
    assert (info.scheduled_for - info.created_at).total_seconds() == pytest.approx(600, abs=10)
    advance(app, 570)
    drain(app)
    assert job.info().state == "scheduled"
    advance(app, 31)
    drain(app)
    assert job.result(0) == info.scheduled_for


def test_a_time_that_has_passed_means_now(app, echo):
    jobs = [echo.using(at=datetime(year, 1, 1, tzinfo=UTC)).enqueue() for year in (1, 1969, 2001)]
    jobs.append(echo.using(delay=0).enqueue())
    assert {job.info().state for job in jobs} == {"pending"}


def test_an_idle_worker_runs_a_delayed_job_and_not_early(app, echo):
    with app.worker():
        job = echo.using(delay=0.05).enqueue(1)
        assert job.result(15) == 1
    info = job.info()
    assert info.started_at >= info.scheduled_for - timedelta(milliseconds=2)


def test_a_burst_runs_every_job_that_fell_due_at_once(app, echo, ran):
    echo.using(delay=60).map(range(1300))
    advance(app, 61)
    drain(app)
    assert sorted(ran) == list(range(1300))


def test_a_paused_queue_takes_jobs_and_runs_none(app, call, echo):
    queue = app.queue("held")
    call(queue.pause)
    call(queue.pause)
    assert [(info.name, info.paused) for info in call(app.queues)] == [("held", True)]
    held = echo.using(queue="held").enqueue(1)
    with app.worker():
        assert echo.enqueue(2).result(15) == 2
        assert (held.info().state, call(queue.is_paused)) == ("pending", True)
        call(queue.resume)
        eventually(lambda: held.info().state == "completed")
    assert not call(queue.is_paused)
