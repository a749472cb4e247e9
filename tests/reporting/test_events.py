"""Events, on every engine."""

import asyncio
import threading
from itertools import islice

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.client.events import publish
from treadle.engines import ops
from treadle.engines.primitives import EVENTS, StoredEvent, WriteId


def until(events, kind):
    seen = [next(events)]
    while seen[-1].kind != kind:
        seen.append(next(events))
    return seen


def test_a_job_that_goes_behind_others_is_heard(app):
    old, new = app.task_named("old"), app.task_named("new")
    old.enqueue()
    with app.events(timeout=15) as events:
        jobs = [old.enqueue(), new.enqueue(), new.enqueue()]
        assert [each.job_id for each in islice(events, 3)] == [job.id for job in jobs]


def test_a_job_and_its_worker_are_heard_in_order(app):
    @app.task(name="flaky", queue='q"é', retries=1, backoff=treadle.constant(0))
    def flaky():
        raise ValueError("no")

    flaky.using(delay=100).enqueue()  # before anybody listened
    with app.events(timeout=15) as events:
        flaky.using(id="order/7").enqueue()
        drain(app)
        seen = until(events, "worker_down")
    assert [(each.kind, each.attempt) for each in seen] == [
        ("enqueued", None), ("worker_up", None), ("started", 1), ("retrying", 1), ("started", 2), ("failed", 2),
        ("worker_down", None),
    ]  # fmt: skip
    assert {(each.job_id, each.task, each.queue) for each in seen if each.job_id} == {
        ("order/7", "flaky", 'q"é')
    }
    assert (seen[5].error, seen[5].worker) == ("ValueError: no", seen[1].worker)


def test_every_job_is_heard_once_by_each_listener(app):
    task = app.task(name="task")(lambda n: n)
    with app.worker(), app.events(timeout=15) as everything, app.events("completed", timeout=15) as ends:
        ids = [job.id for job in task.map(range(3000))]
        first = next(ends)
        assert app.job(first.job_id).info().state == "completed"
        assert sorted(each.job_id for each in (first, *islice(ends, 2999))) == ids
        kinds = {job_id: [] for job_id in ids}
        for event in islice(everything, 9000):
            kinds[event.job_id].append(event.kind)
    assert set(map(tuple, kinds.values())) == {("enqueued", "started", "completed")}


def test_progress_is_coalesced_and_the_last_arrives(app):
    @app.task
    def count():
        for n in range(1, 20_001):
            treadle.current_job().progress(n, 20_000)

    with app.worker(), app.events(["progress", "completed"], timeout=15) as events:
        count.enqueue()
        *progress, _ = until(events, "completed")
    assert progress[-1].progress == treadle.Progress(20_000, 20_000)
    assert len(progress) < 1000


def test_a_job_cancelled_as_it_ends_is_not_also_completed(app):
    release = threading.Event()
    hold = app.task(name="hold")(lambda: release.wait(15))
    with app.events(timeout=15) as events:
        with app.worker():
            job = hold.enqueue()
            until(events, "started")
            job.cancel()
            release.set()
        assert [each.kind for each in until(events, "worker_down")] == ["cancelled", "worker_down"]


def test_asyncio_listeners_filter_and_time_out(app):
    async def listen():
        async with app.aevents(task="wanted", queue="default", timeout=0) as events:
            await app.task_named("other").aenqueue()
            await app.task_named("wanted").using(queue="other").aenqueue()
            job = await app.task_named("wanted").aenqueue()
            return job.id, [event.job_id async for event in events]

    job_id, heard = asyncio.run(listen())
    assert heard == [job_id]


def test_nothing_is_written_while_nobody_listens(app):
    task = app.task(name="task")(lambda: None)
    with app.events():
        task.enqueue()
    task.enqueue().cancel()
    drain(app)
    assert ops.run(app.client.engine.logs.read({EVENTS: 0}))[1] == []


def test_a_listener_that_was_away_or_too_slow_is_told_of_the_gap(app, monkeypatch):
    monkeypatch.setattr("treadle.client.events._RENEW_EVERY", 0)
    task = app.task_named("task")
    with app.events(timeout=15) as events:
        advance(app, 60)
        task.enqueue()
        assert next(events).kind == "missed"
        large = StoredEvent("worker_up", 0, error="x" * 2**20)
        for number in range(10):
            ops.run(publish(app.client.engine.logs, WriteId("sender", number + 1), [large]))
        job = task.enqueue()
        seen = until(events, "enqueued")
    assert (seen[0].kind, seen[-1].job_id) == ("missed", job.id)
    assert len(seen) < 12


def test_closing_ends_an_iteration_on_another_thread(app):
    events = app.events()
    thread = threading.Thread(target=list, args=(events,))
    thread.start()
    events.close()
    eventually(lambda: not thread.is_alive())
    with pytest.raises(treadle.InvalidOption, match="kind"):
        app.events("done")
