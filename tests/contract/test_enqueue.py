"""Storing jobs: one at a time, in bulk, by name, at once from many callers, and in namespaces."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import treadle
from tests.support import drain


def test_a_job_is_stored_and_then_runs(app, call, define):
    @define()
    def add(a, b=0):
        return a + b

    job = call(add.enqueue, 2, b=3)
    stored = call(job.info)
    assert job.created
    assert (stored.id, stored.task, stored.queue, stored.state) == (job.id, "add", "default", "pending")
    assert (stored.args, stored.kwargs, stored.priority, stored.attempts) == ((2,), {"b": 3}, 0, 0)
    assert (stored.started_at, stored.finished_at, stored.result, stored.history) == (None, None, None, [])
    assert abs(stored.created_at - datetime.now(UTC)) < timedelta(minutes=1)

    drain(app)
    done = call(job.info)
    assert call(job.result) == 5
    assert (done.state, done.result, done.attempts, done.error) == ("completed", 5, 1, None)
    assert done.created_at - timedelta(milliseconds=5) <= done.started_at <= done.finished_at
    assert [(attempt.number, attempt.outcome) for attempt in done.history] == [(1, "completed")]


def test_a_plain_call_runs_here_and_stores_nothing(app):
    @app.task
    def plain(n):
        job = treadle.current_job()
        job.progress(1, 2)
        return n, job.attempt, job.cancelled

    @app.task
    async def awaited(n):
        return n, treadle.current_job().attempt

    assert plain(1) == (1, 1, False)
    assert asyncio.run(awaited(2)) == (2, 1)
    assert app.jobs().total == 0
    with pytest.raises(treadle.NoCurrentJob):
        treadle.current_job()


def test_a_task_is_named_after_its_module_and_function_once(app):
    def work():
        """Does work."""

    task = app.task(work)
    assert (task.enqueue().info().task, task.__doc__) == (f"{__name__}.work", "Does work.")
    with pytest.raises(treadle.InvalidOption, match="twice"):
        app.task(work)


def test_using_overrides_options_and_leaves_the_task_alone(app):
    task = app.task(name="t", queue="slow", priority=3)(lambda: None)
    changed = task.using(queue="fast", headers={"a": "1"}).using(priority=9, headers={"b": "2"})
    infos = [changed.enqueue().info(), task.enqueue().info()]
    assert [(info.queue, info.priority, info.headers) for info in infos] == [
        ("fast", 9, {"a": "1", "b": "2"}),
        ("slow", 3, {}),
    ]


def test_a_job_sees_itself(app, define):
    @define()
    def look():
        job = treadle.current_job()
        return job.id, job.attempt, job.headers, job.scheduled_for, job.cancelled, job.queue, job.task

    plain, named = look.enqueue(), look.using(id="mine", headers={"trace": "7"}).enqueue()
    drain(app)
    assert plain.result() == (plain.id, 1, {}, None, False, "default", "look")
    assert named.result()[:3] == ("mine", 1, {"trace": "7"})


def test_a_job_is_found_by_its_id(app, call, echo):
    job = echo.enqueue(1)
    assert call(app.job, job.id) == job
    for unknown in ("nothing", "", "j0000000000001", "a\0b", "\ud800", "x" * 5000):
        with pytest.raises(treadle.JobNotFound):
            call(app.job, unknown)


def test_bulk_enqueue_takes_tuples_and_prepared_calls(app, call, echo):
    other = app.task(name="other")(lambda a, b: a * b)
    jobs = call(echo.enqueue_many, [(1,), echo.using(priority=4).prepare(value=2), other.prepare(3, 4), ()])
    jobs += call(echo.map, iter([(5, 6), "seven"]))
    drain(app)
    assert [job.result() for job in jobs] == [1, 2, 12, None, (5, 6), "seven"]
    assert jobs[1].info().priority == 4
    assert call(echo.map, []) == []


def test_bulk_enqueue_streams_its_input(app, call, echo):
    stored_so_far = []

    def numbers():
        yield from range(2400)
        stored_so_far.append(app.jobs(limit=0).total)

    jobs = call(echo.map, numbers())
    assert stored_so_far == [2000]
    assert len({job.id for job in jobs}) == 2400
    assert [jobs[n].info().args for n in (0, 999, 1000, 2399)] == [(0,), (999,), (1000,), (2399,)]


def test_a_bad_item_stops_a_bulk_enqueue_after_whole_chunks(app, call, echo):
    with pytest.raises(treadle.UnstorableValue, match="first 1000 jobs were stored") as caught:
        call(echo.map, [*range(1500), object(), 1])
    assert caught.value.stored == app.jobs(limit=0).total == 1000


def test_an_iterable_that_raises_says_how_many_were_stored(app, call, echo):
    with pytest.raises(ZeroDivisionError) as caught:
        call(echo.map, (1 / (1200 - n) for n in range(2000)))
    assert "1000" in caught.value.__notes__[0]
    assert app.jobs(limit=0).total == 1000


def test_a_producer_enqueues_by_name(app, call):
    good = call(app.task_named("later").enqueue, "/tmp/a", width=3)
    bad = call(app.task_named("later").enqueue, "/tmp/a", height=3)
    drain(app)
    assert (good.info().state, good.info().attempts) == ("pending", 0)
    assert app.queues()[0].unserved == {"later": 2}

    @app.task(name="later")
    def later(path: Path, width: int = 0):
        return path / str(width)

    drain(app)
    assert good.result() == Path("/tmp/a/3")
    assert (bad.info().state, bad.info().attempts) == ("failed", 1)
    assert "height" in bad.info().error


@pytest.mark.parametrize("size", [2040, 2049, 2**20 + 1, 16 * 2**20 - 64])
def test_large_values_arrive_whole(app, echo, size):
    value = (bytes(range(256)) * (size // 256 + 1))[:size]
    jobs = echo.map([b"before", value, b"after"])
    drain(app)
    assert [job.result() for job in jobs] == [b"before", value, b"after"]
    assert jobs[1].info().args == (value,)


@pytest.mark.parametrize(
    "name", ["naïve 名前", "a'b\"c\\d", "{x}:*?[1]%s", "$jobs; --", "123", "null", "q" * 1024]
)
def test_any_printable_name_stays_text(app, name):
    task = app.task(name=name, queue=name)(lambda: treadle.current_job().id)
    job = task.using(id=name).enqueue()
    with pytest.raises(treadle.DuplicateJob) as caught:
        task.using(id=name, on_conflict="error").enqueue()
    assert caught.value.job_id == name
    drain(app, queues=[name])
    assert app.job(name).result(0) == name
    assert [(info.id, info.task, info.queue) for info in app.jobs(task=name, queue=name)] == [
        (job.id, name, name)
    ]


def test_threads_that_enqueue_at_once_each_get_their_own_job(app, echo):
    def enqueue(n):
        return echo.using(priority=n % 3, id=f"n{n}" if n % 5 == 0 else None).enqueue(n)

    with ThreadPoolExecutor(12) as pool:
        jobs = list(pool.map(enqueue, range(240)))
    stored = {info.id: (info.args, info.priority) for info in app.jobs(limit=1000)}
    assert stored == {job.id: ((n,), n % 3) for n, job in enumerate(jobs)}


def test_coroutines_that_enqueue_at_once_each_get_their_own_outcome(app, echo):
    echo.using(id="taken").enqueue("first")
    refused = echo.using(id="taken", on_conflict="error")

    async def main():
        calls = [(refused if n % 50 == 7 else echo).aenqueue(n) for n in range(200)]
        return await asyncio.gather(*calls, return_exceptions=True)

    outcomes = asyncio.run(main())
    stored = {info.id: info.args for info in app.jobs(limit=1000)}
    assert len(stored) == 197
    for n, outcome in enumerate(outcomes):
        assert isinstance(outcome, treadle.DuplicateJob) if n % 50 == 7 else stored[outcome.id] == (n,)


def test_a_cancelled_enqueuer_harms_no_other(app, echo):
    async def main():
        survivors = {}
        for turn in range(6):
            calls = {n: asyncio.create_task(echo.aenqueue((turn, n))) for n in range(12)}
            for _ in range(turn):
                await asyncio.sleep(0)
            for n in range(0, 12, 3):
                calls.pop(n).cancel()
            survivors |= {(turn, n): await each for n, each in calls.items()}
        return survivors

    survivors = asyncio.run(main())
    stored = {info.id: info.args[0] for info in app.jobs(limit=1000)}
    assert [stored[job.id] for job in survivors.values()] == list(survivors)
    assert len(set(stored.values())) == len(stored)


def test_an_app_serves_one_event_loop_after_another(app, echo):
    jobs = [asyncio.run(echo.aenqueue(n)) for n in range(3)]
    app.close()
    assert [asyncio.run(job.ainfo()).args for job in jobs] == [(0,), (1,), (2,)]


@pytest.mark.parametrize("rename", [str.upper, "{}:pending".format, "sqlite_{}".format])
def test_namespaces_do_not_see_each_other(app, url, echo, rename):
    other = treadle.App(url, namespace=rename(app.namespace))
    theirs = other.task(name="echo")(lambda value: "theirs").using(id="same").enqueue(1)
    mine = echo.using(id="same").enqueue("mine")
    other.queue().pause()
    drain(app)
    assert (mine.created, mine.result(0), theirs.info().state) == (True, "mine", "pending")
    assert other.queue().purge() == 1
    assert (app.jobs().total, other.jobs().total) == (1, 0)
    other.close()


def test_a_call_prepared_for_another_app_is_refused(app, echo):
    foreign = treadle.App("memory://").task(name="foreign")(lambda: None)
    with pytest.raises(treadle.InvalidArguments, match="another app"):
        echo.enqueue_many([foreign.prepare()])
    assert app.jobs().total == 0


@dataclass
class Invoice:
    total: Decimal
    due: dict[int, datetime]


def test_an_annotated_class_arrives_as_an_argument_and_a_result(app, call):
    @app.task
    def double(invoice: Invoice) -> list[Invoice]:
        return [invoice, invoice]

    sent = Invoice(Decimal("1.10"), {2**70: datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))})
    job = call(double.enqueue, sent)
    drain(app)
    assert repr(call(job.result)) == repr(call(job.info).result) == repr([sent, sent])
    assert job.info().args == (sent,)


def test_an_interrupted_bulk_enqueue_says_how_many_jobs_were_stored(app):
    def numbers():
        yield from range(1500)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="1000 jobs were stored for certain"):
        app.task_named("a").map(numbers())
    assert app.jobs().total == 1000
