"""A stream keeps its position however its job is ended or removed, also after its worker has crashed."""

import itertools

import pytest
from msgspec import msgpack

import treadle
from tests.support import advance, drain, eventually
from treadle.engines.ops import run
from treadle.engines.records import MICRO, Demand, Exchange, NewJobs, Report, SaveStep
from treadle.model.jobs import Outcome
from treadle.policy.history import Entry


@pytest.fixture
def cursors():
    return []


@pytest.fixture
def feed(app, echo, cursors):
    """A stream whose job is held by a worker that has stored the cursor 2768 and will do nothing more."""
    feed = app.stream(into=echo, name="feed")(lambda cursor: cursors.append(cursor) or [])
    job = feed.restart(2717)
    claim(app)
    position = msgpack.encode({"cursor": msgpack.encode(2768), "jobs": 51, "crashes": 0, "ahead": b""})
    run(app.client.engine.insert(NewJobs(), SaveStep("dead", job.key, "position", position)))
    return feed


def claim(app):
    turn = Exchange("dead", 1, 600 * MICRO, Demand(1, 1, ["feed"]), [], "{}")
    assert run(app.client.engine.exchange(turn, Report())).claims.keys


def release(app, crashes=1):
    run(app.client.engine.release("dead", Entry(Outcome.LOST).line() * crashes, if_expired=False))


def outlast_retention(app):
    advance(app, 400 * 86_400)
    drain(app)
    assert app.jobs(task="feed").total == 0


def test_stopping_it_keeps_the_position_past_retention(app, feed):
    release(app)
    feed.stop()
    outlast_retention(app)
    assert feed.info() == treadle.StreamInfo("feed", "stopped", 2768, 51)


def test_failing_for_its_crashes_keeps_the_position(app, feed):
    release(app, crashes=5)
    drain(app)
    assert feed.info().state == "failed"
    assert run(feed.state.record()).position.jobs == 51


def test_a_restart_goes_on_from_the_position(app, feed, cursors):
    feed.restart()
    drain(app)
    assert cursors == [2768]


def test_a_worker_that_wakes_late_cannot_move_the_position_back(app, feed):
    stale = run(feed.state.record())
    feed.stop()
    run(feed.state.update(None, stale.position, stale.epoch))
    outlast_retention(app)
    assert feed.info().cursor == 2768


@pytest.mark.parametrize("others", [0, 200])
def test_a_purge_keeps_the_position(app, feed, echo, cursors, others, call):
    release(app)
    echo.map(range(others))
    assert call(app.queue("default").purge) == others + 1 and app.jobs().total == 0
    drain(app)
    assert cursors == [2768]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_delete_keeps_the_position(app, feed, cursors, released, by_id):
    if released:
        release(app)
    assert app.job("stream:feed").delete() if by_id else app.delete_jobs(["pending", "processing"])
    assert feed.info() == treadle.StreamInfo("feed", "pending", 2768, 51)
    drain(app)
    assert cursors == [2768]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_cancel_keeps_the_position_and_stops_it_for_good(app, feed, by_id):
    assert app.job("stream:feed").cancel() if by_id else app.cancel_jobs("processing")
    app.delete_jobs("cancelled")
    drain(app)
    assert feed.info() == treadle.StreamInfo("feed", "stopped", 2768, 51)


@pytest.mark.parametrize("url", ["sqlite", "redis"], indirect=True)
def test_a_process_that_does_not_declare_the_stream_keeps_its_position_too(app, feed, url, namespace):
    release(app)
    other = treadle.App(url, namespace=namespace)
    assert other.queue("default").purge() == 1
    other.close()
    assert feed.info().cursor == 2768


def test_deleting_the_job_of_a_busy_stream_keeps_its_last_checkpoint(app, echo):
    @app.stream(into=echo.using(queue="later"), name="busy")
    def busy(cursor):
        for number in itertools.count():
            yield from (number, treadle.Checkpoint(number + 1, wait=True))

    with app.worker(["default"]):
        eventually(lambda: busy.info().jobs > 10)
        assert app.delete_jobs("processing") == 1
        assert busy.info().cursor == app.jobs(task="echo").total
