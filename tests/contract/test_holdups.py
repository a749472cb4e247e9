"""What keeps a job from running, and which jobs another worker could start."""

import threading

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import Limit


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def why(job):
    holdup = job.holdup()
    return holdup and (holdup.kind, holdup.name)


def test_a_job_that_is_not_pending_says_what_it_waits_for(app, echo, call):
    approval = app.task(name="approval")(lambda: treadle.current_job().wait_for("approved")).enqueue()
    retrying = app.task(name="flaky", backoff=treadle.constant(60))(lambda: 1 / 0).enqueue()
    done = echo.enqueue()
    drain(app)
    later = echo.using(delay=60, id="later", tags=["t"]).enqueue()
    assert call(later.holdup).until == later.info().scheduled_for
    assert [why(job) for job in (done, later, approval, echo.using(after=[later, done]).enqueue())] == [
        None,
        ("time", None),
        ("signal", "approved"),
        ("dependency", "later"),
    ]
    assert str(retrying.holdup()) == "It waits for its next attempt."
    advance(app, 61)
    assert str(later.holdup()) == "No worker is running."


def test_a_pending_job_names_the_pause_the_limit_or_the_missing_worker(app, release):
    def hold():
        release.wait(30)

    limited = app.task(name="limited", limit=Limit(running=1, name="partner"))(hold)
    free = app.task(name="free")(hold)
    app.queue("off").pause(), app.lane("a").pause()
    running = limited.enqueue(), free.using(unique="key").enqueue()
    with app.worker(queues=["default", "off"], concurrency=2, grace=0):
        eventually(lambda: not any(job.holdup() for job in running))
        jobs = [
            free.using(queue="off").enqueue(),
            free.using(lane="a").enqueue(),
            free.using(queue="elsewhere").enqueue(),
            app.task_named("unknown").enqueue(),
            limited.enqueue(),
            free.using(unique="key").enqueue(),
            free.using(expires=600).enqueue(),  # A job that can expire is claimed only for a free slot.
        ]
        expected = [
            ("queue_paused", "off"),
            ("lane_paused", "a"),
            ("no_worker", "elsewhere"),
            ("no_worker", "unknown"),
            ("limit", "partner"),
            ("unique", "key"),
            ("turn", "default"),
        ]
        assert [why(job) for job in jobs] == expected
        release.set()


def backlogs(app):
    return {(each.queue, each.task): (each.jobs, each.oldest_wait > 50) for each in app.stats.backlogs()}


def test_only_jobs_that_another_worker_could_start_are_a_backlog(app, echo):
    shared = Limit(running=3, name="shared")
    first, second = (app.task(name=name, limit=shared)(lambda n: None) for name in ("first", "second"))
    tenants = app.task(name="tenants", lane_limit=Limit(running=2))(lambda n: None)
    app.queue("off").pause(), app.lane("paused").pause()
    echo.using(lane="paused").map(range(9)), echo.using(queue="off").enqueue()
    first.map(range(2)), second.map(range(5))
    tenants.using(lane="a").map(range(5)), tenants.using(lane="b").enqueue(1)
    advance(app, 60)
    echo.map(range(4))
    assert backlogs(app) == {
        ("default", "echo"): (4, False),
        ("default", "first"): (2, True),
        ("default", "second"): (1, True),
        ("default", "tenants"): (3, True),
        ("off", "echo"): (0, False),
    }


def test_jobs_that_a_rate_holds_are_no_backlog_to_a_process_without_their_code(app, ran):
    task = app.task(name="slow", limit=Limit(rate="2/h"))(lambda value: ran.append(value))
    task.map(range(5))
    advance(app, 60)
    with app.worker():
        eventually(lambda: len(ran) == 2)
        app.client.declared_limits.clear()
        assert backlogs(app) == {("default", "slow"): (0, False)}
        assert app.stats.oldest_waits() == {"default": 0}
