"""How long finished jobs are kept."""

import pytest

import treadle
from tests.support import advance, drain
from treadle.client.room import delete_oldest
from treadle.engines import ops
from treadle.model.errors import StoreFull

HOUR = 3600


@pytest.fixture
def keep():
    return None


@pytest.fixture
def app(url, namespace, keep):
    app = treadle.App(url, namespace=namespace, keep=keep)
    yield app
    app.close()


def kept(app):
    return [info.args[0] for info in app.jobs(limit=10_000, order="asc")]


def test_by_default_finished_jobs_go_after_a_day_and_failed_ones_stay(app, echo, broken):
    echo.using(id="x").enqueue("completed")
    echo.enqueue("cancelled").cancel()
    broken.enqueue("failed")
    echo.using(delay=1000 * HOUR).enqueue("scheduled")
    app.task_named("unknown").enqueue("pending")
    drain(app)
    advance(app, 23 * HOUR)
    drain(app)
    assert len(kept(app)) == 5
    advance(app, 2 * HOUR)
    drain(app)
    assert kept(app) == ["failed", "scheduled", "pending"]
    with pytest.raises(treadle.JobNotFound):
        app.job("x")


@pytest.mark.parametrize("keep", [HOUR])
def test_age_counts_from_the_last_finish(app, echo):
    echo.using(delay=0.9 * HOUR).enqueue("late")
    replayed = echo.enqueue("replayed")
    replayed.cancel()
    advance(app, 0.95 * HOUR)
    replayed.retry()
    drain(app)
    advance(app, 0.5 * HOUR)
    drain(app)
    assert kept(app) == ["late", "replayed"]
    advance(app, 0.6 * HOUR)
    drain(app)
    assert kept(app) == []


@pytest.mark.parametrize("keep", [HOUR])
def test_a_replayed_job_that_has_not_run_is_never_pruned(app):
    job = app.task_named("unknown").enqueue("replayed")
    job.cancel()
    job.retry()
    advance(app, 2 * HOUR)
    drain(app)
    assert kept(app) == ["replayed"]


@pytest.mark.parametrize("keep", [HOUR])
def test_pruning_a_job_leaves_its_id_with_the_next_holder(app, echo):
    echo.using(id="x").enqueue("old")
    drain(app)
    echo.using(id="x", delay=9 * HOUR).enqueue("new")
    advance(app, 2 * HOUR)
    drain(app)
    assert (kept(app), app.job("x").info().args) == (["new"], ("new",))


@pytest.mark.parametrize("keep", [HOUR])
def test_a_large_backlog_is_pruned_to_the_end(app, echo):
    echo.map(range(3500))
    drain(app)
    advance(app, 2 * HOUR)
    drain(app)
    assert (kept(app), app.queues()) == ([], [])


@pytest.mark.parametrize("keep", [treadle.Keep(jobs=10)])
def test_past_the_count_the_oldest_go(app, echo, broken):
    broken.enqueue("failed")
    echo.map(range(100))
    drain(app, concurrency=1)
    assert kept(app) == ["failed", *range(90, 100)]


@pytest.mark.parametrize("keep", [treadle.Keep(bytes=100_000)])
@pytest.mark.parametrize("size", [1000, 10_000])
def test_past_the_bytes_the_oldest_go(app, echo, size):
    values = [f"{n:0{size}}" for n in range(80)]
    echo.map(values)
    drain(app, concurrency=1)
    left = kept(app)
    assert left == values[-len(left) :]
    assert 75_000 < 2 * size * len(left) <= 100_000


@pytest.mark.parametrize("keep", [treadle.Keep(jobs=10)])
def test_deleted_jobs_no_longer_count(app, echo):
    jobs = echo.map(range(10))
    drain(app, concurrency=1)
    for job in jobs[5:]:
        job.delete()
    echo.map(range(10, 15))
    drain(app)
    assert kept(app) == [*range(5), *range(10, 15)]


def test_making_room_succeeds_when_the_store_is_too_full_to_delete_logs(app, monkeypatch):
    @app.task
    def large() -> bytes:
        return bytes(2**15)

    def refuse(logs):
        raise StoreFull("There is no room.")

    large.enqueue()
    app.worker().run(burst=True)
    monkeypatch.setattr(app.client.engine.logs, "delete", refuse)
    assert ops.run(delete_oldest(app.client.engine))
    assert ops.run(app.client.counts())["completed"] == 0


def test_waiting_for_a_job_that_retention_has_removed_is_refused(app, echo, call):
    parent = echo.enqueue("parent")
    drain(app)
    advance(app, 25 * HOUR)
    drain(app)
    with pytest.raises(treadle.JobNotFound, match=parent.id):
        call(echo.using(after=[parent]).enqueue, "child")
    assert kept(app) == []
