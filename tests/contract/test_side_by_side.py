"""Steps and waits that an async job runs side by side: none is stranded, and every replay ends them in one order."""

import asyncio
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.engines.ops import Sleep
from treadle.tasks import conductor
from treadle.tasks.end_order import EndOrder
from treadle.worker.execution.host import Host


async def race(*branches):
    """Return the value of the branch that ends first, and cancel the others."""
    (winner,), losers = await asyncio.wait(
        map(asyncio.ensure_future, branches), return_when="FIRST_COMPLETED"
    )
    for loser in losers:
        loser.cancel()
    return winner.result()


async def refused_after(seconds):
    await asyncio.sleep(seconds)
    raise ConnectionError


def started(app, body, **options):
    """Enqueue a job that awaits `body(current)`."""

    @app.task(name="body", **options)
    async def task():
        return await body(treadle.current_job())

    return task.enqueue()


async def with_a_timeout(current):
    await asyncio.gather(current.await_for("yes"), current.await_for("never", 60))


async def whichever_is_first(current):
    waits = [asyncio.create_task(current.await_for(name)) for name in ("yes", "no")]
    (first,), (other,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    other.cancel()
    await asyncio.sleep(0.01)
    raise treadle.Fail(first.result())


@pytest.mark.parametrize(
    ("body", "error"), [(with_a_timeout, "WaitTimeout"), (whichever_is_first, "Fail: never")]
)
def test_one_of_several_waits_can_end_them_all(app, body, error):
    @app.task
    async def several():
        await body(treadle.current_job())

    jobs = several.enqueue_many([()] * 10)
    drain(app)
    assert {len(job.info().waiting_for) for job in jobs} == {2}
    for job in jobs:
        job.signal("no", "never")
    advance(app, 61)
    drain(app)
    assert all(job.info().error.startswith(error) for job in jobs)


@pytest.mark.parametrize("loser", ["signal", "child", "sleep"])
@pytest.mark.parametrize("position", [0, 1])
def test_the_loser_of_a_race_stays_the_loser_on_a_replay(app, echo, loser, position):
    @app.task(name="race")
    async def race():
        current = treadle.current_job()
        waits = [current.await_for("winner")]
        if loser == "signal":
            waits.insert(position, current.await_for("late"))
        elif loser == "child":
            waits.insert(position, current.acall("late", echo.using(delay=60).prepare("late")))
        else:
            waits.insert(position, current.asleep("late", 60))
        done, pending = await asyncio.wait(map(asyncio.create_task, waits), return_when="FIRST_COMPLETED")
        for each in pending:
            each.cancel()
        await current.await_for("go on")
        return [each.result() for each in done], await current.await_for("late")

    job = race.enqueue()
    drain(app)
    job.signal("winner", "won")
    drain(app)
    job.signal("late", "kept")
    advance(app, 61)
    drain(app)
    job.signal("go on")
    drain(app)
    assert list(job.result(0)) == [["won"], "kept"]


def test_a_tie_ends_the_same_way_in_every_attempt(app, ran):
    @app.task(name="tie")
    async def tie():
        current = treadle.current_job()
        waits = [asyncio.create_task(current.await_for(name)) for name in "abc"]
        done, pending = await asyncio.wait(waits, return_when="FIRST_COMPLETED")
        for each in pending:
            each.cancel()
        ran.append([each.result() for each in done])
        current.wait_for("a")

    job = tie.enqueue()
    job.signal("c", "c")
    job.signal("b", "b")
    drain(app)
    job.signal("a", "a")
    drain(app)
    assert job.info().state == "completed"
    assert ran == [["b"], ["b"]]


def test_a_wait_that_a_failure_cancelled_can_stop_the_next_attempt(app):
    @app.task(name="guarded", backoff=treadle.constant(60))
    async def guarded():
        current = treadle.current_job()

        async def work():
            await asyncio.sleep(0.05 if current.attempt == 1 else 30)
            raise ValueError("flaky")

        async def watch():
            raise treadle.Fail(await current.await_for("abort"))

        async with asyncio.TaskGroup() as group:
            group.create_task(watch())
            await current.astep("work", work)

    job = guarded.enqueue()
    drain(app)
    job.signal("abort", "called off")
    advance(app, 61)
    drain(app)
    assert (job.info().state, job.info().attempts) == ("failed", 2)
    assert "called off" in job.info().error


def test_a_wait_that_only_an_earlier_attempt_cancelled_still_ends(app):
    @app.task(name="fickle")
    async def fickle():
        current = treadle.current_job()
        first = asyncio.create_task(current.await_for("first"))
        if current.attempt == 1:
            await current.astep("work", asyncio.sleep, 0.01)
            first.cancel()
            await current.await_for("second")
        return await asyncio.gather(first, current.await_for("second"))

    job = fickle.enqueue()
    drain(app)
    job.signal("second", 2)
    drain(app)
    assert job.info().waiting_for == [treadle.Awaited("signal", "first")]
    job.signal("first", 1)
    drain(app)
    assert job.result(0) == [1, 2]


def test_a_signal_is_kept_if_its_wait_is_cancelled_while_it_ends(app, monkeypatch):
    waits, note_end = [], EndOrder.note_end

    def cancel_meanwhile(order, step):
        if waits:
            waits.pop().cancel()
            yield Sleep(10)
        yield from note_end(order, step)

    async def body(current):
        waits.append(asyncio.create_task(current.await_for("note")))
        await asyncio.wait(waits)
        return await current.await_for("note")

    monkeypatch.setattr(EndOrder, "note_end", cancel_meanwhile)
    job = started(app, body)
    job.signal("note", "kept")
    drain(app)
    assert job.result(0) == "kept"


def test_a_wait_that_is_retried_by_hand_does_not_keep_its_win(app, ran):
    async def body(current):
        ran.append(await race(current.await_for("approve", timeout=60), current.await_for("reject")))
        await current.await_for("archive")

    job = started(app, body)
    drain(app)
    advance(app, 61)
    drain(app)
    assert job.retry()
    for name in ("reject", "approve", "archive"):
        job.signal(name, name)
        drain(app)
    assert (job.info().state, ran) == ("completed", ["reject", "reject"])


@pytest.mark.parametrize("together", [False, True])
def test_a_wait_in_the_jobs_own_task_does_not_overtake_an_earlier_subtask(app, together):
    async def body(current):
        cancelled = asyncio.create_task(current.await_for("cancel"))
        await current.asleep("cooling off", 3600)
        return "refunded" if cancelled.done() else "shipped"

    job = started(app, body)
    drain(app)
    job.signal("cancel")
    if not together:
        drain(app)
    advance(app, 3601)
    drain(app)
    assert job.result(0) == "refunded"


def test_a_step_that_has_lost_a_race_does_not_run_again(app, ran):
    async def export():
        ran.append("export")
        await asyncio.sleep(30 if len(ran) == 1 else 0)

    async def body(current):
        ran.append(await race(current.astep("export", export), current.await_for("abort")))
        await current.await_for("close")

    job = started(app, body)
    for name in ("abort", "close"):
        job.signal(name, name)
        drain(app)
    assert ran == ["export", "abort", "abort"]


def test_a_replay_runs_a_step_that_failed_before_it_ends_what_came_after(app, ran):
    async def fallback(current):
        with pytest.raises(ConnectionError):
            await current.astep("fails", refused_after, 0.05)
        return await current.await_for("first")

    async def body(current):
        ran.append(await race(current.await_for("late"), fallback(current)))
        await current.await_for("close")

    job = started(app, body)
    for name in ("first", "late", "close"):
        job.signal(name, name)
        drain(app)
    assert ran == ["first", "first"]


@pytest.mark.parametrize("then", ["signal", "child"])
def test_a_step_that_has_won_by_raising_wins_again_however_slowly(app, echo, ran, monkeypatch, then):
    async def primary(current):
        with pytest.raises(ConnectionError):
            await current.astep("primary", refused_after, 0.2 if ran else 0.02)
        return "failed"

    async def body(current):
        ran.append(await race(current.await_for("cancel"), primary(current)))
        await (
            current.await_for("close")
            if then == "signal"
            else current.acall("c", echo.using(delay=60).prepare(1))
        )

    monkeypatch.setattr(conductor, "_TIME_FOR_STRAGGLERS", 0.1)
    job = started(app, body)
    drain(app)
    job.signal("cancel")
    job.signal("close")
    advance(app, 61)
    drain(app)
    assert (job.info().state, ran[0], ran[-1]) == ("completed", "failed", "failed")


def test_a_caught_timeout_wins_again_after_an_ordinary_await(app, ran):
    async def impatient(current):
        await asyncio.sleep(0.05)
        with pytest.raises(treadle.WaitTimeout):
            await current.await_for("never", timeout=0)
        return "timed out"

    async def body(current):
        ran.append(await race(current.await_for("late"), impatient(current)))
        await current.await_for("close")

    job = started(app, body)
    drain(app)
    job.signal("late")
    job.signal("close")
    drain(app)
    assert ran == ["timed out", "timed out"]


def test_a_replay_that_takes_another_path_does_not_hold_up_later_waits(app):
    async def body(current):
        await in_task(current.astep(f"only in attempt {current.attempt}", int))
        await current.await_for("go")
        return await race(current.astep("slow", asyncio.sleep, 20, "slow"), current.asleep("deadline", 0.05))

    job = started(app, body)
    drain(app)
    job.signal("go")
    drain(app)
    assert job.result(0) is None


def test_a_task_that_only_a_replay_has_does_not_change_the_winner(app, ran, monkeypatch):
    async def body(current):
        reconnecting = asyncio.create_task(asyncio.sleep(3600)) if ran else None
        await current.astep("alone", int)
        ran.append(await race(current.await_for("late"), current.await_for("first")))
        if reconnecting:
            reconnecting.cancel()
        await current.await_for("close")

    monkeypatch.setattr(conductor, "_TIME_FOR_STRAGGLERS", 0.1)
    job = started(app, body)
    for name in ("first", "late", "close"):
        job.signal(name, name)
        drain(app)
    assert ran == ["first", "first"]


def test_waits_that_are_slow_to_look_all_get_to_look_and_then_sleep(app, monkeypatch):
    load = Host.load_steps

    def slowly(*args):
        yield Sleep(0.01)
        return (yield from load(*args))

    monkeypatch.setattr(Host, "load_steps", slowly)
    monkeypatch.setattr(conductor, "_LOOK_AGAIN_AFTER", 0.01)
    job = started(
        app, lambda current: asyncio.gather(*map(current.await_for, "abcdefgh")), timeout=20, retries=0
    )
    drain(app)
    assert len(job.info().waiting_for) == 8


def test_a_wait_that_outlives_its_task_does_not_put_the_job_to_sleep(app, ran):
    async def forgetful(current):
        ran.append(asyncio.create_task(current.await_for("abort")))
        return await current.astep("work", asyncio.sleep, 0.02, "done")

    @app.middleware
    def slow_to_end(job):
        yield
        eventually(ran[0].done)

    job = app.task(name="wrapped")(lambda: forgetful(treadle.current_job())).enqueue()
    drain(app)
    assert (job.result(0), ran[0].cancelled()) == ("done", True)


def test_a_subtask_that_takes_a_step_once_its_job_is_asleep_is_cancelled(app, ran):
    async def tidy(current):
        try:
            await current.await_for("go")
        finally:
            await current.astep("clean up", int)

    async def body(current):
        ran.append(asyncio.create_task(tidy(current)))
        await asyncio.wait(ran)

    job = started(app, body)
    drain(app)
    assert (job.info().state, ran[0].cancelled()) == ("scheduled", True)


def test_a_plain_task_can_take_steps_on_loops_of_its_own_and_wait_alone(app):
    async def doubled(number):
        step = treadle.current_job().astep
        return await asyncio.gather(*(step(f"{number}", asyncio.sleep, 0.01, number) for _ in range(2)))

    @app.task(name="own loops")
    def own_loops():
        with ThreadPoolExecutor(3) as pool:
            pairs = [pool.submit(copy_context().run, asyncio.run, doubled(number)) for number in range(3)]
        return [sum(pair.result()) for pair in pairs], asyncio.run(treadle.current_job().await_for("go"))

    job = own_loops.enqueue()
    drain(app)
    job.signal("go", "gone")
    drain(app)
    assert list(job.result(0)) == [[0, 2, 4], "gone"]


def test_a_plain_task_cannot_race_waits_on_a_loop_of_its_own(app):
    async def both(current):
        await asyncio.gather(current.await_for("a"), current.await_for("b"), return_exceptions=True)

    job = app.task(name="own loop")(lambda: asyncio.run(both(treadle.current_job()))).enqueue()
    drain(app)
    assert (job.info().state, job.info().attempts) == ("failed", 1)
    assert "Make the task `async def`" in job.info().error


@pytest.mark.parametrize("where", ["subtask", "own task"])
def test_an_ordinary_await_beside_a_wait_is_not_stranded(app, echo, where):
    async def work(current):
        await asyncio.sleep(0.05)
        await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.05), 60)
        return await current.acall("child", echo.prepare("done"))

    async def body(current):
        watcher = asyncio.create_task(current.await_for("cancel"))
        try:
            return await (race(work(current), watcher) if where == "subtask" else work(current))
        finally:
            watcher.cancel()

    job = started(app, body)
    drain(app)
    assert job.result(0) == "done"


@pytest.mark.parametrize(("in_subtask", "warnings"), [(False, 0), (True, 1)])
def test_a_task_that_never_ends_does_not_keep_its_job_awake(app, monkeypatch, caplog, in_subtask, warnings):
    async def body(current):
        keepalive = asyncio.create_task(asyncio.sleep(3600))
        try:
            await (race(current.await_for("go")) if in_subtask else current.await_for("go"))
        finally:
            keepalive.cancel()

    monkeypatch.setattr(conductor, "_TIME_FOR_STRAGGLERS", 0.1)
    job = started(app, body)
    drain(app)
    assert job.info().waiting_for == [treadle.Awaited("signal", "go")]
    assert caplog.text.count("goes on without a task") == warnings


def test_a_wait_can_end_while_a_step_is_running(app, ran):
    async def signal_and_work(current):
        await asyncio.sleep(0.05)
        await app.job(current.id).asignal("stop", "stopped")
        await asyncio.sleep(30)

    async def body(current):
        await race(current.astep("slow", asyncio.sleep, 30, "slow"), current.asleep("deadline", 0.1))
        return await race(current.astep("work", signal_and_work, current), current.await_for("stop"))

    job = started(app, body)
    drain(app)
    assert (job.result(0), job.info().attempts) == ("stopped", 1)


@pytest.mark.parametrize("seconds", [30, 0])
@pytest.mark.parametrize("watched", [False, True])
def test_a_step_that_a_timeout_has_cancelled_leaves_the_later_order_whole(app, ran, seconds, watched):
    async def export():
        ran.append("export")
        await asyncio.sleep(30)

    async def body(current):
        watcher = asyncio.create_task(current.await_for("never")) if watched else None
        with suppress(TimeoutError):
            await asyncio.wait_for(
                in_task(current.astep("lookup", asyncio.sleep, seconds if ran else 30)), 0.3
            )
        ran.append(await race(current.astep("export", export), current.await_for("abort")))
        if watcher:
            watcher.cancel()
        await current.await_for("close")

    job = started(app, body)
    for name in ("abort", "close"):
        job.signal(name, name)
        drain(app)
    assert ran == ["export", "abort", "abort"]


def test_a_step_that_has_won_by_raising_wins_again_beside_an_older_wait(app, ran):
    async def body(current):
        closed = asyncio.create_task(current.await_for("close"))
        try:
            ran.append(await race(current.astep("charge", refused_after, 0.05), current.await_for("cancel")))
        except ConnectionError:
            ran.append("failed")
        await closed

    job = started(app, body)
    drain(app)
    job.signal("cancel")
    job.signal("close")
    drain(app)
    assert ran == ["failed", "failed"]


def test_a_caught_error_keeps_its_place_before_a_later_step(app, ran):
    async def primary(current):
        with pytest.raises(ConnectionError):
            await current.astep("primary", refused_after, 0.1)
        return "failed"

    async def body(current):
        ran.append(await race(current.await_for("cancel"), primary(current)))
        await current.astep("next", int)
        raise ValueError("again")

    job = started(app, body, retries=1, backoff=treadle.constant(60))
    drain(app)
    job.signal("cancel")
    advance(app, 61)
    drain(app)
    assert ran == ["failed", "failed"]


@pytest.mark.parametrize("held_up", ["in a step", "between steps"])
def test_a_branch_that_outlives_its_attempt_changes_nothing_in_the_next(app, ran, held_up):
    branches, may_go_on = [], asyncio.Event()

    async def branch(current):
        async def reserve():
            if current.attempt == 1 and held_up == "in a step":
                await may_go_on.wait()
            return current.attempt

        if current.attempt == 1 and held_up == "between steps":
            await may_go_on.wait()
        await current.astep("ship", ran.append, await current.astep("reserve", reserve))

    async def body(current):
        branches.append(asyncio.create_task(branch(current)))
        if current.attempt == 1:
            await current.astep("flaky", refused_after, 0.05)
        await branches[1]
        may_go_on.set()
        with pytest.raises(treadle.NoCurrentJob, match="attempt has ended"):
            await branches[0]

    job = started(app, body, retries=1, backoff=treadle.constant(0))
    drain(app)
    assert (job.result(0), ran) == (None, [2])


def test_a_thread_that_outlives_its_attempt_takes_no_steps(app, ran):
    @app.task(name="threads", retries=1, backoff=treadle.constant(0))
    def threads():
        ran.append(current := treadle.current_job())
        if current.attempt == 1:
            raise ConnectionError
        with pytest.raises(treadle.NoCurrentJob):
            ran[0].step("late", ran.clear)

    job = threads.enqueue()
    drain(app)
    assert (job.result(0), len(ran)) == (None, 2)


@pytest.mark.parametrize(
    "wrap", [lambda task: task, asyncio.gather, race, lambda task: asyncio.wait_for(task, 60)]
)
def test_a_task_that_is_not_the_jobs_keeps_it_awake(app, wrap):
    async def body(current):
        watcher = asyncio.create_task(current.await_for("cancel"))
        await wrap(Context().run(asyncio.create_task, asyncio.sleep(0.1)))
        return watcher.cancel()

    job = started(app, body)
    drain(app)
    assert job.result(0) is True


@pytest.mark.parametrize("nested", [False, True])
def test_a_sleep_inside_a_step_lets_other_steps_finish_and_other_waits_wake_the_job(app, ran, nested):
    async def upload():
        await asyncio.sleep(0.1)
        ran.append("uploaded")

    async def poll(current):
        sleep = current.asleep("later", 3600)
        await (in_task(sleep) if nested else sleep)

    async def body(current):
        both = asyncio.gather(current.astep("poll", poll, current), current.astep("upload", upload))
        return await race(current.await_for("cancel"), both)

    job = started(app, body)
    drain(app)
    assert (job.info().waiting_for, ran) == ([treadle.Awaited("signal", "cancel")], ["uploaded"])
    job.signal("cancel", "cancelled")
    drain(app)
    assert (job.result(0), ran) == ("cancelled", ["uploaded"])


def test_a_sleep_inside_a_step_does_not_wait_for_a_step_that_needs_its_lock(app, monkeypatch):
    async def body(current):
        lock = asyncio.Lock()

        async def locked():
            async with lock:
                await current.asleep("later", 3600)

        await asyncio.gather(current.astep("one", locked), current.astep("other", locked))

    monkeypatch.setattr(conductor, "_TIME_FOR_STRAGGLERS", 0.1)
    job = started(app, body, timeout=20, retries=0)
    drain(app)
    assert job.info().state == "scheduled"


def test_steps_that_a_failure_has_cancelled_are_raced_afresh_in_the_retry(app):
    async def body(current):
        async def export():
            if current.attempt == 2:
                await app.job(current.id).asignal("abort", "aborted")
            await asyncio.sleep(20)

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(
                    current.astep("flaky", refused_after if current.attempt == 1 else asyncio.sleep, 0.05)
                )
                raced = group.create_task(race(current.astep("export", export), current.await_for("abort")))
        except* ConnectionError:
            await asyncio.gather(current.astep("mail", int), current.astep("page", int))
            raise
        return raced.result()

    job = started(app, body, backoff=treadle.constant(0))
    drain(app)
    assert job.result(0) == "aborted"


def test_the_ranks_of_failed_steps_are_each_saved_once(app, monkeypatch):
    async def body(current):
        await asyncio.gather(
            *(current.astep("fails", refused_after, 0) for _ in range(9)), return_exceptions=True
        )
        await asyncio.gather(*(current.astep("works", int) for _ in range(9)))

    saved, save = [], Host.save_step
    monkeypatch.setattr(Host, "save_step", lambda *args: saved.append(args[2]) or save(*args))
    started(app, body)
    drain(app)
    assert len(saved) == len(set(saved)) == 27


def test_a_failure_hook_can_take_a_step(app, ran):
    app.on_failure(lambda job, error: treadle.current_job().step("alert", ran.append, "alerted"))
    started(app, lambda current: current.astep("fails", refused_after, 0), retries=0)
    drain(app)
    assert ran == ["alerted"]


def test_a_short_timeout_fires_between_two_looks(app, monkeypatch):
    monkeypatch.setattr(conductor, "_LOOK_AGAIN_AFTER", 60)
    job = started(
        app,
        lambda current: race(current.astep("slow", asyncio.sleep, 20, "slow"), current.asleep("soon", 0.1)),
    )
    drain(app)
    assert job.result(0) is None


def test_a_task_that_a_step_leaves_behind_does_not_keep_the_job_awake(app, caplog, monkeypatch):
    async def body(current):
        left = []
        await current.astep("connect", lambda: left.append(asyncio.create_task(asyncio.sleep(60))))
        try:
            await race(current.await_for("go"))
        finally:
            left[0].cancel()

    monkeypatch.setattr(conductor, "_TIME_FOR_STRAGGLERS", 0.1)
    job = started(app, body)
    drain(app)
    assert job.info().state == "scheduled" and "goes on without a task" not in caplog.text


async def in_gather(branch):
    return (await asyncio.gather(branch))[0]


async def in_task(branch):
    return await asyncio.create_task(branch)


async def in_group(branch):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(branch)
    return task.result()


async def in_wait_for(branch):
    return await asyncio.wait_for(branch, 3600)


async def in_as_completed(branch):
    return await next(asyncio.as_completed([branch]))


async def in_generator(branch):
    async def generator():
        yield await in_gather(branch)

    (value,) = [value async for value in generator()]
    return value


WRAPPERS = [in_gather, in_task, in_group, in_wait_for, in_as_completed, in_generator, race]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_deeply_nested_wait_sleeps_at_once_and_can_win(app, caplog, wrap):
    async def nested(current, depth):
        return await (wrap(nested(current, depth - 1)) if depth else current.await_for("go"))

    job = started(app, lambda current: race(nested(current, 12), current.await_for("cancel")))
    drain(app)
    assert len(job.info().waiting_for) == 2
    job.signal("go", "gone")
    drain(app)
    assert job.result(0) == "gone"
    assert "goes on without a task" not in caplog.text


def test_many_tasks_read_the_saved_steps_once(app, monkeypatch):
    asked, load = [], Host.load_steps
    monkeypatch.setattr(Host, "load_steps", lambda *args: asked.append(args[-1]) or load(*args))
    job = started(
        app, lambda current: asyncio.gather(*(current.astep("double", pow, 2, n) for n in range(20)))
    )
    drain(app)
    assert (job.result(0), asked) == ([2**n for n in range(20)], [None])


@pytest.mark.parametrize("seed", range(3))
def test_every_replay_of_random_races_repeats_the_attempt_before(app, seed):
    """The timing differs between attempts, some steps raise, and later races use the names of earlier losers."""
    draw, attempts, numbers = random.Random(seed), [], itertools.count()
    races = [
        [
            (name, draw.randint(0, 2), draw.choice(WRAPPERS))
            for name in draw.sample("abcd", draw.randint(1, 3))
        ]
        for _ in range(6)
    ]

    async def work():
        await asyncio.sleep(draw.random() / 200)
        return next(numbers)

    async def body(current):
        attempts.append(ends := [])

        async def branch(name, steps):
            for _ in range(steps):
                ends.append(await current.astep(name, work))
            if name in "cd" and steps == 1:
                with pytest.raises(ConnectionError):
                    await current.astep("refused " + name, refused_after, draw.random() / 200)
            if name != "d":
                ends.append(await current.await_for(name))

        watcher = asyncio.create_task(current.await_for("never"))
        for branches in races:
            await race(*(wrap(branch(name, steps + (name == "d"))) for name, steps, wrap in branches))
        watcher.cancel()

    job = started(app, body)
    while not job.info().state.finished:
        for name in draw.choices("abc", k=draw.randint(1, 3)):
            job.signal(name, next(numbers))
        drain(app)
    assert job.info().state == "completed"
    assert len(set(attempts[-1])) == len(attempts[-1]) >= len(races)
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(attempts))
