"""Nothing above the engines may take a key for a time, or count on keys being consecutive."""

from datetime import UTC, datetime, timedelta

import pytest

import treadle
from tests.support import advance, drain
from treadle.engines.keys import Group


@pytest.fixture
def app():
    """An app whose engine gives keys that lie far from any time of today, with a gap after each."""
    app = treadle.App("memory://")
    engine = app.client.engine
    allocate_keys = engine._allocate_keys
    engine.reserve_keys(2**52 - 10**9, 1)
    engine.enqueue_now = None
    engine._allocate_keys = lambda count: allocate_keys(count + 6)
    engine.insert = lambda jobs, condition=None: engine._insert_groups(
        [Group(placement, [body]) for placement, body in zip(jobs.placements, jobs.bodies, strict=True)],
        condition,
    )
    app.client.bind(engine)
    yield app
    app.close()


@pytest.fixture
def echo(app):
    return app.task(name="echo")(lambda *values: values[-1])


def test_each_handle_of_a_bulk_enqueue_or_a_workflow_has_its_own_job(app, echo):
    jobs = echo.map(range(5))
    gathered = treadle.gather(echo.prepare(n) for n in range(1200)).enqueue()
    drain(app)
    assert jobs[1].key - jobs[0].key > 1
    assert [job.result(0) for job in jobs] == list(range(5))
    assert gathered.result(0) == list(range(1200))


def test_jobs_from_a_priority_queue_have_their_own_items(app, echo):
    queue = app.priority_queue("words")
    queue.push("low", 1)
    queue.push("high", 2)
    jobs = queue.feed(echo)
    drain(app)
    assert [job.result(0) for job in jobs] == ["high", "low"]


def test_times_come_from_the_clock(app, echo):
    before, failed = datetime.now(UTC) - timedelta(seconds=1), []
    app.on_failure(lambda job, error: failed.append(job.created_at))
    job = echo.enqueue(1)
    app.task(name="fail", retries=0)(lambda: 1 / 0).enqueue()
    advance(app, 60)
    assert 59 < app.stats.oldest_waits()["default"] < 120
    drain(app)
    assert before < job.info().created_at <= failed[0] < datetime.now(UTC) + timedelta(seconds=1)
    assert all(59 < each.wait_time.mean < 120 for each in app.stats.totals())
