"""Streams: one runner, checkpoints, reconnects, back-pressure, and staying finished."""

import asyncio
import itertools
import queue
import threading
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import Checkpoint
from treadle.engines import ops

WAIT = object()


@dataclass
class Point:
    x: int


@pytest.fixture(params=["generator", "async generator"])
def stream(request, app):
    """Like `app.stream(**options)`, in both forms. A source that yields WAIT blocks until the test is over."""
    over = threading.Event()

    def with_options(**options):
        def decorate(function):
            def blocking(cursor):
                for item in function(cursor):
                    if item is WAIT:
                        over.wait()
                        return
                    yield item

            async def on_loop(cursor):
                for item in function(cursor):
                    if item is WAIT:
                        await asyncio.Event().wait()
                    yield item

            return app.stream(name="feed", **options)(blocking if request.param == "generator" else on_loop)

        return decorate

    yield with_options
    over.set()


def counting(cursor, stop=None):
    for number in itertools.islice(itertools.count(), cursor or 0, stop):
        yield number
        yield Checkpoint(number + 1)


def test_it_feeds_several_tasks_and_stays_finished(app, stream, echo, ran, call):
    batches = []
    save = app.batch_task(name="save", size=100)(lambda rows: batches.extend(rows))
    feed = stream(into=[echo, save])(lambda cursor: counting(cursor, 1200))
    drain(app, concurrency=1)
    assert ran == sorted(batches) == list(range(1200))
    app.delete_jobs("completed")
    advance(app, 3 * 86_400)
    drain(app)
    assert app.jobs().total == 0
    assert call(feed.info) == treadle.StreamInfo("feed", "finished", 1200, 2400)
    call(feed.restart, 1198)
    drain(app)
    assert ran[1200:] == [1198, 1199]


def test_one_runner_among_workers_and_a_prompt_handover(app, stream, echo, ran):
    cursors = []

    @stream(into=echo)
    def feed(cursor):
        cursors.append(cursor)
        yield from (len(cursors), Checkpoint((len(cursors), b"x")), WAIT)

    with app.worker(grace=600):  # which would outlast the test, if a stream used it
        eventually(lambda: ran)
        second = app.worker(grace=600).__enter__()
        echo.enqueue("other").result(10)
        assert cursors == [None] and feed.info().state == "running"
    eventually(lambda: 2 in ran)
    second.__exit__()
    assert cursors == [None, (1, b"x")]


def test_a_busy_stream_repeats_nothing_across_restarts(app, stream, echo, ran):
    feed = stream(into=echo, max_pending=200)(counting)
    for _ in range(3):
        with app.worker():
            enough = len(ran) + 300
            eventually(lambda enough=enough: len(ran) > enough)
    feed.stop()
    drain(app)
    assert sorted(ran) == list(range(feed.info().cursor))


def test_a_source_that_returns_because_it_is_stopped_is_not_finished(app, echo, ran):
    @app.stream(into=echo)
    async def feed():
        yield 1
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    with app.worker():
        eventually(lambda: ran)
    assert feed.info().state == "pending"


def test_items_in_hand_are_stored_even_with_no_grace(app, stream, echo):
    made = []

    @stream(into=echo.using(queue="slow"), max_pending=5)
    def feed(cursor):
        return (made.append(n) or n for n in itertools.count())

    with app.worker(["default"], grace=0):
        eventually(lambda: len(made) > 10)
    assert app.queue("slow").counts()["pending"] == len(made)


def test_a_blocked_source_that_cannot_resume_keeps_its_late_item(app, echo, ran):
    inbox = queue.SimpleQueue()
    app.stream(into=echo, name="feed")(lambda: iter(inbox.get, None))
    with app.worker():
        inbox.put("early")
        eventually(lambda: ran)
    inbox.put("late")
    eventually(lambda: [job.args for job in app.jobs("pending", "echo")] == [("late",)])


def test_an_idle_source_has_its_items_stored_and_takes_no_slot(app, stream, echo, ran):
    stream(into=echo)(lambda cursor: [1, 2, WAIT])
    with app.worker(concurrency=1):
        eventually(lambda: ran == [1, 2])


def test_it_reconnects_and_progress_resets_the_backoff(app, stream, echo, ran):
    failures, plan = [], iter([0, 0, 0, 2, 0, 1])

    @stream(into=echo, backoff=lambda count: failures.append(count) or 0)
    def feed(cursor):
        if (items := next(plan, None)) is not None:
            yield from counting(cursor, (cursor or 0) + items)
            raise ConnectionError("dropped")

    drain(app)
    assert sorted(ran) == [0, 1, 2] and failures == [1, 2, 3, 1, 2, 1]


@pytest.mark.parametrize("plan", [[2], [1700, 850, 1701], [2500, 4900, 2600, 4901]])
def test_items_past_the_last_checkpoint_are_not_repeated(app, stream, echo, plan):
    breaks = plan[::-1]

    @stream(into=echo.using(queue="later"), backoff=lambda count: 0)
    def feed(cursor):
        limit = breaks.pop() if breaks else None
        for number in range(cursor or 0, 5000):
            if number == limit:
                raise ConnectionError("dropped")
            yield number
            if number in (9, 2499):
                yield Checkpoint(number + 1)

    drain(app, queues=["default"])
    assert [job.args[0] for job in app.jobs(task="echo", order="asc", limit=9999)] == list(range(5000))


@pytest.mark.parametrize("restarted", [False, True])
def test_nor_are_they_by_the_next_worker(app, stream, echo, ran, restarted):
    plans = iter([[1, Checkpoint("a"), 2, 3, WAIT], [2, Checkpoint("b"), 3, 3, 4]])
    feed = stream(into=echo)(lambda cursor: next(plans))
    with app.worker(concurrency=1):
        eventually(lambda: ran == [1, 2, 3])
    if restarted:
        feed.restart()
    drain(app, concurrency=1)
    assert ran == [1, 2, 3, 3, 4]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["tick", "tick"], ["tick", "tick"]),  # with no checkpoint, nothing says that it has gone back
        ([Checkpoint(0), "a", "b"], ["c", "b"]),
        (["a", Checkpoint(None)], ["a", Checkpoint(None)]),
    ],
)
def test_new_items_are_not_taken_for_repeats(app, stream, echo, ran, first, second):
    plans = [second, first]

    @stream(into=echo, backoff=lambda count: 0)
    def feed(cursor):
        yield from plans.pop()
        if plans:
            raise ConnectionError("dropped")

    drain(app, concurrency=1)
    assert ran == [item for item in first + second if type(item) is str]


@pytest.mark.parametrize("trouble", ["quiet", "down", "held back"])
def test_a_burst_leaves_a_stream_that_gives_nothing(app, stream, echo, monkeypatch, trouble):
    monkeypatch.setattr("treadle.ingest.streams.runner._QUIET_ENDS_BURST", 0.2)

    @stream(into=echo.using(queue="later"), max_pending=2, backoff=lambda count: 0.01)
    def feed(cursor):
        yield from counting(cursor, None if trouble == "held back" else 2)
        if trouble == "down":
            raise ConnectionError("refused")
        yield WAIT

    eventually(lambda: drain(app, queues=["default"]) or feed.info().jobs >= 2)
    assert feed.info().state == "pending" and feed.info().jobs == app.jobs(task="echo").total


def test_fail_ends_it_until_its_job_is_retried(app, stream, echo, ran):
    @stream(into=echo)
    def feed(cursor):
        yield from counting(cursor, (cursor or 0) + 1)
        raise treadle.Fail("bad key")

    drain(app)
    drain(app)
    assert (feed.info().state, ran) == ("failed", [0])
    app.job("stream:feed").retry()
    drain(app)
    assert ran == [0, 1]


def test_back_pressure(app, stream, echo):
    made = []
    stream(into=echo.using(queue="slow"), max_pending=50)(
        lambda cursor: (made.append(n) or n for n in itertools.count())
    )
    with app.worker(["default"]):
        eventually(lambda: len(made) > 100)
        for _ in range(3):
            echo.enqueue().result(10)
        assert 0 < app.queue("slow").counts()["pending"] <= 50 and len(made) <= 151
        before = len(made)
        app.queue("slow").purge()
        eventually(lambda: len(made) > before)


def test_bad_items_fail_alone_and_json_becomes_models(app, stream):
    points = []

    @app.task(name="plot")
    def plot(point: Point):
        points.append(point)

    items = [Point(1), {"x": "no"}, {"x": 2}, object, treadle.Malformed(b"{", "torn"), Point(3)]
    stream(into=plot)(lambda cursor: items)
    drain(app, concurrency=1)
    assert points == [Point(1), Point(2), Point(3)]
    failed = app.jobs("failed", task="feed.malformed", order="asc").items
    assert [job.args[0] for job in failed] == [{"x": "no"}, None, b"{"] and "torn" in failed[2].error
    assert "could not be kept. It was like <class 'object'>" in failed[1].error


def test_an_item_that_no_job_can_hold_is_kept_whole_in_its_json_form(app, stream, echo):
    stream(into=echo)(lambda cursor: [OrderedDict(readings=deque(range(500)))])
    drain(app)
    assert [job.args[0] for job in app.jobs("failed")] == [{"readings": list(range(500))}]


def test_a_waiting_checkpoint_is_stored_before_the_source_goes_on(app, stream, echo):
    seen = []

    @stream(into=echo)
    def feed(cursor):
        for number in range(3):
            yield from (number, Checkpoint(number, wait=True))
            seen.append((feed.info().cursor, app.jobs(task="echo").total))

    drain(app)
    assert seen == [(0, 1), (1, 2), (2, 3)]


def test_cancelling_its_job_stops_it_with_its_cursor(app, stream, echo, ran):
    feed = stream(into=echo)(lambda cursor: [*counting(cursor, (cursor or 0) + 2), WAIT])
    with app.worker():
        eventually(lambda: feed.info().cursor == 2)
        app.job("stream:feed").cancel()
    drain(app)
    app.job("stream:feed").delete()
    drain(app)
    assert feed.info() == treadle.StreamInfo("feed", "stopped", 2, 2)
    feed.restart()
    with app.worker():
        eventually(lambda: sorted(ran) == [0, 1, 2, 3])


def test_a_runner_that_lost_its_job_stores_nothing(app, echo):
    go_on, cursors = threading.Event(), []

    @app.stream(into=echo, name="feed")
    def feed(cursor):
        cursors.append(cursor)
        if len(cursors) == 1:
            go_on.wait()
            yield from ("stale", Checkpoint("stale"))

    with app.worker():
        eventually(lambda: cursors)
        feed.restart("new")
        go_on.set()
        eventually(lambda: feed.info().state == "finished")
    assert feed.info().cursor == "new" and app.jobs(task="echo").total == 0


@pytest.mark.parametrize("stored", [False, True])
def test_a_write_that_errs_neither_loses_nor_repeats(app, echo, ran, monkeypatch, stored):
    insert, errors = app.client.engine.insert, [treadle.OutcomeUnknown("no reply")]

    def unreliable(groups, condition=None):
        if condition and errors:
            yield from insert(groups, condition) if stored else [ops.Sleep(0)]
            raise errors.pop()
        return (yield from insert(groups, condition))

    monkeypatch.setattr(app.client.engine, "insert", unreliable)
    app.stream(into=echo, name="feed")(lambda cursor: counting(cursor, 5))
    drain(app)
    assert sorted(ran) == list(range(5)) and not errors


def test_what_makes_no_sense_is_refused(app, echo):
    async def coroutine(): ...

    for problem, options, function in [
        ("into", {"into": []}, counting),
        ("into", {"into": print}, counting),
        ("max_pending", {"into": echo, "max_pending": 0}, counting),
        ("one argument", {"into": echo}, lambda a, b: []),
        ("generator function", {"into": echo}, coroutine),
    ]:
        with pytest.raises(treadle.InvalidOption, match=problem):
            app.stream(**options)(function)
