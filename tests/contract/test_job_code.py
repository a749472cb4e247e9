"""Everyday job code in a worker that shares its process: wrappers, task groups, waits and refused threads."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

import treadle
from benchmarks.chaos import hostile
from tests.support import advance, drain, eventually
from treadle.worker.dispatch.claimed import ClaimedJobs
from treadle.worker.execution.settler import Settler


def outcomes(job):
    return [attempt.outcome for attempt in job.info().history]


@pytest.fixture
def memory():
    """For what the engine plays no part in."""
    app = treadle.App("memory://")
    yield app
    app.close()


@pytest.mark.parametrize("wrap", [lambda function: function, hostile.passthrough], ids=["bare", "decorated"])
@pytest.mark.parametrize(
    "how", ["exit", "exit-under-gather", "exit-in-a-task-group", "interrupt-in-a-subtask"]
)
def test_an_exit_in_a_job_spares_the_callers_loop(memory, how, wrap):
    async def misbehave():
        await hostile.ASYNC[how]()

    task = memory.task(retries=0)(wrap(misbehave))

    async def main():
        async with memory.worker():
            with pytest.raises(treadle.JobFailed, match=r"failed: (SystemExit|KeyboardInterrupt)"):
                await (await task.aenqueue()).aresult(10)
        return asyncio.get_running_loop().get_task_factory()

    assert asyncio.run(main()) is None


@pytest.mark.parametrize("wrap", [lambda function: function, hostile.passthrough], ids=["bare", "decorated"])
def test_a_job_that_cancels_every_task_costs_the_others_no_retry(memory, ran, wrap):
    @memory.task(retries=0)
    @wrap
    async def neighbour():
        ran.append("began")
        await asyncio.sleep(600 if len(ran) == 1 else 0)

    @memory.task
    async def tidy_up():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    with memory.worker():
        job = neighbour.enqueue()
        eventually(lambda: ran)
        tidy_up.enqueue()
        job.result(10)
    assert outcomes(job) == ["interrupted", "completed"]


def test_jobs_that_are_cancelled_before_their_first_step_still_run(memory):
    @memory.task(retries=0)
    async def tidy_up():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    @memory.task(retries=0)
    async def other(): ...

    tidy_up.enqueue()
    other.enqueue_many([()] * 3)
    drain(memory)
    assert memory.queue().counts()["completed"] == 4


def test_a_sleep_in_a_task_group_frees_the_slot(app):
    @app.task(retries=0)
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            for name, seconds in {"long": 600, "short": 60}.items():
                group.create_task(treadle.current_job().asleep(name, seconds))

    job = fan_out.enqueue()
    for _ in range(3):
        drain(app)
        advance(app, 601)
    assert set(outcomes(job)[:-1]) == {"postponed"} and job.info().state == "completed"


def test_a_sleep_that_is_swallowed_still_holds_the_job_back(memory, ran):
    @memory.task(retries=0)
    async def careless(then_step):
        job = treadle.current_job()
        await asyncio.gather(job.asleep("rest", 600), return_exceptions=True)
        if then_step:
            await job.astep("send", ran.append, "sent")

    jobs = careless.map([False, True])
    drain(memory)
    assert ([job.info().state for job in jobs], ran) == (["scheduled"] * 2, [])
    advance(memory, 601)
    drain(memory)
    assert ([job.info().state for job in jobs], ran) == (["completed"] * 2, ["sent"])


@pytest.mark.parametrize("retry_on", [ConnectionError, lambda error: isinstance(error, ConnectionError)])
@pytest.mark.parametrize(
    ("errors", "state"),
    [
        ([ConnectionError()], "scheduled"),
        ([KeyError(), ConnectionError()], "scheduled"),
        ([KeyError()] * 2, "failed"),
    ],
)
def test_retry_on_looks_inside_a_group(memory, retry_on, errors, state):
    @memory.task(retry_on=retry_on)
    def fetch():
        raise ExceptionGroup("all", errors)

    job = fetch.enqueue()
    drain(memory)
    assert job.info().state == state and "ExceptionGroup: all" in job.info().traceback


@pytest.mark.parametrize("past", [-0.2, timedelta(seconds=-1)])
def test_a_wait_for_a_time_that_has_passed_is_no_wait(memory, past):
    @memory.task(retries=1, backoff=lambda failures: past)
    def call_partner():
        job = treadle.current_job()
        job.sleep("until noon", past)
        if job.attempt < 3:
            raise treadle.Retry(delay=past) if job.attempt == 1 else OSError()

    job = call_partner.enqueue()
    drain(memory)
    assert outcomes(job) == ["postponed", "failed", "completed"]


@pytest.mark.parametrize("async_middleware", [False, True])
def test_middleware_sees_a_sleep_as_a_normal_end(memory, ran, async_middleware):
    def transaction(job):
        yield
        ran.append("committed")

    async def async_transaction(job):
        yield
        ran.append("committed")

    memory.middleware(async_transaction if async_middleware else transaction)

    @memory.task
    def plain():
        treadle.current_job().sleep("rest", 600)

    @memory.task
    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(treadle.current_job().asleep("rest", 600))

    jobs = [plain.enqueue(), grouped.enqueue()]
    drain(memory)
    assert ran == ["committed"] * 2
    assert [job.info().state for job in jobs] == ["scheduled"] * 2


def test_a_job_that_is_cancelled_during_middleware_is_not_called(memory, ran):
    @memory.middleware
    def slow(job):
        ran.append("middleware")
        eventually(lambda: job.cancelled)
        yield

    job = memory.task(name="charge")(lambda: ran.append("charged")).enqueue()
    with memory.worker():
        eventually(lambda: ran)
        assert job.cancel()
    assert ran == ["middleware"]


def test_a_long_progress_message_is_marked_as_cut(memory):
    job = memory.task(name="talk")(lambda: treadle.current_job().progress(1, message="x" * 2000)).enqueue()
    drain(memory)
    assert job.info().progress.message == "x" * 995 + "[...]"


@pytest.mark.parametrize("awaited", [False, True])
def test_more_jobs_wait_for_results_than_there_are_slots(app, echo, awaited):
    def outer(number):
        return echo.enqueue(number).result(30)

    async def async_outer(number):
        return sum(await asyncio.gather(*[job.aresult(30) for job in await echo.amap([number, 0])]))

    jobs = app.task(retries=0)(async_outer if awaited else outer).map(range(20))
    with app.worker(concurrency=2) as worker:
        assert [job.result(30) for job in jobs] == list(range(20))
        eventually(lambda: worker._slots.free == 2)


def test_a_lent_slot_is_filled_without_waiting_for_a_heartbeat(app, echo):
    @app.task
    def outer():
        inner = echo.using(expires=3600).enqueue("inner")
        time.sleep(0.1)  # so that the worker first tries to claim it with no slot free
        return inner.result()

    with app.worker(concurrency=1, lease=3600):
        assert outer.enqueue().result(10) == "inner"


def test_waiting_jobs_take_a_bounded_number_of_threads(memory, monkeypatch):
    monkeypatch.setattr("treadle.worker.execution.slots._MOST_LENDERS", {False: 8, True: 8})
    inner, waiting, most = memory.task(name="inner")(lambda: None), set(), []

    @memory.task(retries=0)
    def outer(number):
        waiting.add(number)
        most.append(len(waiting))
        inner.enqueue().result(30)
        waiting.remove(number)

    outer.map(range(300))
    drain(memory, concurrency=2)
    assert memory.queue().counts()["completed"] == 600
    assert max(most) < 50


def test_a_job_that_waits_for_a_result_can_be_stopped(memory):
    job = memory.task(name="outer", timeout=0.1, retries=0)(
        lambda: memory.task_named("nobody").enqueue().result()
    )
    with memory.worker() as worker:
        with pytest.raises(treadle.JobFailed, match="timeout"):
            job.enqueue().result(10)
        assert not worker.problems()


@pytest.fixture
def refused(monkeypatch):
    """The names of threads that the system refuses to start."""
    names, start = set(), threading.Thread.start

    def start_or_refuse(thread):
        if thread.name in names:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    return names


def test_a_worker_carries_on_with_the_threads_that_it_has(memory, refused, ran):
    memory.on_failure(lambda job, error: ran.append(job.id))
    echo = memory.task(name="echo")(lambda value: value)

    @memory.task(retries=0)
    async def broken():
        raise ValueError

    with memory.worker():
        echo.enqueue(0).result(10)
        refused.update(["treadle-job", "treadle-hook"])
        assert [job.result(20) for job in echo.map(range(200))] == list(range(200))
        job = broken.enqueue()
        eventually(lambda: job.info().state == "failed")
    assert ran == [job.id]


@pytest.mark.parametrize("thread", ["treadle-job", "treadle-loop"])
def test_a_worker_with_no_thread_says_so_and_recovers(memory, refused, thread):
    async def on_loop(): ...

    task = memory.task(name="task")(on_loop if thread == "treadle-loop" else lambda: None)
    refused.add(thread)
    with memory.worker() as worker:
        job = task.enqueue()
        eventually(lambda: "cannot start a thread" in " ".join(worker.problems()))
        refused.clear()
        job.result(10)
        eventually(lambda: not worker.problems())
    assert outcomes(job) == ["completed"]


@pytest.mark.parametrize(("owner", "method"), [(Settler, "_settlement"), (ClaimedJobs, "_queue")])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_worker_whose_own_code_fails_stops_and_hands_its_jobs_back(
    memory, monkeypatch, owner, method, awaited
):
    def out_of_memory(*_):
        raise MemoryError

    job = memory.task(name="task")(hostile.ASYNC["error"] if awaited else hostile.PLAIN["error"]).enqueue()
    monkeypatch.setattr(owner, method, out_of_memory)
    with pytest.raises(MemoryError):
        memory.worker().run()
    assert job.info().state == "pending"


def test_a_worker_stops_when_its_lifespan_fails(memory):
    @memory.lifespan
    async def background():
        async with asyncio.TaskGroup() as group:
            group.create_task(hostile.ASYNC["error"]())
            yield

    with pytest.raises(ExceptionGroup):
        memory.worker().run()


def test_a_worker_stops_when_the_callers_loop_closes(memory):
    worker, loop = memory.worker(), asyncio.new_event_loop()
    loop.run_until_complete(worker.__aenter__())
    loop.close()
    eventually(lambda: worker.stopping)
    with pytest.raises(treadle.TreadleError, match="has closed"):
        worker.__exit__()


def test_a_slow_hook_for_a_stuck_job_runs_once_and_delays_no_other_timeout(memory, ran):
    release = threading.Event()

    @memory.on_failure
    def slow(job, error):
        ran.append(job.task)
        if job.task == "stuck":
            release.wait(30)

    stuck = memory.task(name="stuck", timeout=0.01, retries=0)(lambda: release.wait(30))

    @memory.task(name="other", timeout=0.01, retries=0)
    async def other():
        await asyncio.sleep(30)

    with memory.worker():
        job = stuck.enqueue()
        eventually(lambda: ran)
        with pytest.raises(treadle.JobFailed):
            other.enqueue().result(10)
        release.set()
    assert (ran, outcomes(job)) == (["stuck", "other"], ["timed_out"])


@pytest.mark.parametrize(
    ("error", "state", "outcome"),
    [(treadle.Fail("for good"), "failed", "failed"), (treadle.Retry(delay=600), "scheduled", "postponed")],
)
def test_fail_and_retry_keep_their_meaning_in_a_task_group(memory, error, state, outcome):
    async def end():
        raise error

    @memory.task(retries=5)
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.Event().wait())
            group.create_task(end())

    job = fan_out.enqueue()
    drain(memory)
    assert (job.info().state, outcomes(job)) == (state, [outcome])


def test_a_worker_claims_no_job_that_can_expire_ahead_of_its_slot(app):
    """If the machine died now, a job that had been claimed ahead would count as started, and never expire."""

    @app.task(retries=0)
    def state_of_the_next(number):
        return str(jobs[number + 1].info().state)

    jobs = state_of_the_next.using(expires=3600).map(range(100))
    jobs.append(app.task_named("nobody").enqueue())
    drain(app, concurrency=1)
    assert {job.result(0) for job in jobs[:-1]} == {"pending"}
