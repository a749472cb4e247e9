"""Workers: the ways to run one, their slots, and the app's hooks."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

import treadle
from tests.support import drain, eventually

tenant = contextvars.ContextVar("tenant", default="nobody")


def test_run_blocks_until_it_is_stopped(app, echo):
    worker = app.worker()
    thread = threading.Thread(target=worker.run)
    thread.start()
    assert echo.enqueue(1).result(15) == 1
    assert thread.is_alive()
    worker.stop()
    thread.join(15)
    assert not thread.is_alive()
    with pytest.raises(treadle.InvalidOption, match="already run"):
        worker.run()


def test_a_burst_also_runs_the_jobs_that_its_jobs_enqueue(app, ran, define):
    @define()
    def count_down(n):
        ran.append(n)
        if n:
            count_down.enqueue(n - 1)

    count_down.enqueue(5)
    drain(app)
    assert ran == [5, 4, 3, 2, 1, 0]


def test_leaving_the_block_waits_for_running_jobs(app):
    started = threading.Event()

    @app.task
    async def slow():
        started.set()
        await asyncio.sleep(0.05)
        return "done"

    with app.worker():
        job = slow.enqueue()
        assert started.wait(15)
    assert job.result(0) == "done"


def test_async_with_runs_async_tasks_on_the_callers_loop(app):
    @app.task
    async def loop_id():
        return id(asyncio.get_running_loop())

    @app.task
    def thread_id():
        return threading.get_ident()

    async def main():
        async with app.worker():
            assert await (await loop_id.aenqueue()).aresult(15) == id(asyncio.get_running_loop())
            assert await (await thread_id.aenqueue()).aresult(15) != threading.get_ident()

    asyncio.run(main())


def test_a_task_defined_after_the_worker_started_runs(app):
    with app.worker():
        assert app.task(name="late")(lambda: 7).enqueue().result(15) == 7


def test_several_workers_run_each_job_once(app, echo, ran):
    with app.worker(concurrency=4), app.worker(concurrency=4), app.worker(concurrency=4):
        echo.map(range(2000))
        eventually(lambda: app.queue().counts()["completed"] == 2000)
    assert sorted(ran) == list(range(2000))


def test_threads_and_coroutines_share_the_concurrency(app):
    running, peaks, release = [], [], threading.Event()

    @app.task
    def thread():
        running.append("thread")
        peaks.append(len(running))
        release.wait(15)
        running.remove("thread")

    @app.task
    async def coroutine():
        running.append("coroutine")
        peaks.append(len(running))
        await asyncio.sleep(0)
        while not release.is_set():
            await asyncio.sleep(0.002)
        running.remove("coroutine")

    thread.enqueue_many([thread.prepare(), coroutine.prepare()] * 100)
    with app.worker(concurrency=4):
        eventually(lambda: len(running) >= 4)
        assert sorted(running) == ["coroutine", "coroutine", "thread", "thread"]
        release.set()
        eventually(lambda: app.queue().counts()["completed"] == 200)
    assert max(peaks) == 4


def test_a_job_sees_no_other_jobs_context(app, define):
    @define()
    def leak(n):
        seen = tenant.get()
        tenant.set(f"job {n}")
        return seen, treadle.current_job().id

    jobs = leak.map(range(20))
    drain(app, concurrency=2)
    assert [job.result(0) for job in jobs] == [("nobody", job.id) for job in jobs]


def test_a_task_called_from_a_job_leaves_current_job_as_it_was(app, echo):
    @app.task
    def outer():
        echo(1)
        return treadle.current_job().id

    job = outer.enqueue()
    drain(app)
    assert job.result(0) == job.id


@pytest.fixture(params=["sync hook", "async hook"])
def wrapping(request):
    """Leaves a generator function as it is, or makes an async one of it."""

    def as_async(generator):
        async def hook(*args):
            steps = generator(*args)
            next(steps)
            try:
                yield
            except Exception as error:
                steps.throw(error)
            else:
                next(steps, None)

        return hook

    return as_async if request.param == "async hook" else lambda generator: generator


def test_lifespans_nest_around_all_jobs(app, echo, ran, wrapping):
    def lifespan(name):
        def hook():
            ran.append(f"open {name}")
            yield
            ran.append(f"close {name}")

        return hook

    app.lifespan(lifespan("a"))
    app.lifespan(wrapping(lifespan("b")))
    echo.map([1, 1])
    drain(app)
    assert ran == ["open a", "open b", 1, 1, "close b", "close a"]


def test_an_async_lifespan_shares_the_loop_of_async_tasks(app):
    loops = []

    @app.lifespan
    @asynccontextmanager
    async def connect():
        loops.append(asyncio.get_running_loop())
        yield

    @app.task
    async def use():
        return asyncio.get_running_loop() is loops[0]

    job = use.enqueue()
    drain(app)
    assert job.result(0) is True


def test_a_lifespan_that_raises_stops_the_worker_before_any_job(app, echo, wrapping):
    @app.lifespan
    @wrapping
    def connect():
        raise OSError("no database")
        yield

    job = echo.enqueue()
    with pytest.raises(OSError, match="no database"), app.worker():
        pytest.fail("the worker started")
    assert job.info().state == "pending"


def test_middleware_wraps_each_attempt_and_sees_its_error(app, define, ran, wrapping):
    @app.middleware
    def outer(job):
        tenant.set(job.headers["tenant"])
        ran.append(f"attempt {job.attempt}")
        yield

    @app.middleware
    @wrapping
    def inner(job):
        try:
            yield
            ran.append("fine")
        except ValueError as error:
            ran.append(str(error))
            raise

    @define(backoff=treadle.constant(0))
    def flaky():
        if treadle.current_job().attempt == 1:
            raise ValueError("flaked")
        return tenant.get()

    job = flaky.using(headers={"tenant": "acme"}).enqueue()
    drain(app)
    assert (job.result(0), ran) == ("acme", ["attempt 1", "flaked", "attempt 2", "fine"])


def test_what_middleware_sets_in_the_context_reaches_the_task(app, define, wrapping):
    @app.middleware
    @wrapping
    def identify(job):
        token = tenant.set("acme")
        yield
        tenant.reset(token)

    @define()
    def whose():
        return tenant.get()

    job = whose.enqueue()
    drain(app)
    assert job.result(0) == "acme"


def test_middleware_can_refuse_a_job(app, define, ran, wrapping):
    @app.middleware
    @wrapping
    def guard(job):
        raise treadle.Fail("not allowed")
        yield

    @define()
    def work():
        ran.append("ran")

    job = work.enqueue()
    drain(app)
    assert (job.info().state, job.info().error, ran) == ("failed", "Fail: not allowed", [])


def test_failure_hooks_hear_of_final_failures_only(app, define, echo):
    heard = []

    @app.on_failure
    def faulty(job, error):
        raise RuntimeError("a hook's own fault")

    @app.on_failure
    def blocking(job, error):
        heard.append((job.id, job.state, job.attempts, job.args, job.priority, repr(error)))

    @app.on_failure
    async def awaited(job, error):
        blocking(job, error)

    @define(retries=1, backoff=treadle.constant(0))
    def doomed(n):
        raise KeyError(n)

    job = doomed.using(priority=4).enqueue(7)
    echo.enqueue()
    echo.enqueue().cancel()
    drain(app)
    assert heard == [(job.id, "failed", 2, (7,), 4, "KeyError(7)")] * 2
    assert job.info().error == "KeyError: 7"


def test_a_flood_of_failures_is_reported_as_fast_as_it_is_claimed(app, caplog):
    caplog.set_level("CRITICAL", "treadle")
    app.task(name="divide", retries=0)(lambda by: 1 / by).map([0] * 12_000)
    held = []
    with app.worker():
        eventually(lambda: held.append(app.queue().counts()) or held[-1]["failed"] == 12_000)
    assert max(counts["processing"] for counts in held) <= 5000


def test_a_burst_ends_with_its_last_report_and_waits_for_no_heartbeat(app, monkeypatch):
    task, turns, exchange = app.task(name="nothing")(lambda: None), [], app.client.engine.exchange

    def noted(turn, report, *more):
        turns.append(bool(report.completed))
        return exchange(turn, report, *more)

    monkeypatch.setattr(app.client.engine, "exchange", noted)
    monkeypatch.setattr("treadle.worker.settings.Settings.heartbeat", 3600)
    task.enqueue()
    with ThreadPoolExecutor(1) as thread:
        worker = app.worker()
        try:
            thread.submit(worker.run, burst=True).result(15)
        finally:
            worker.stop(0)
    assert turns.count(True) == 1


def test_many_jobs_that_wait_for_a_deploy_are_spaced_out(tmp_path):
    """They come back ahead of newer jobs, so together they could take all of a worker's time."""
    old, new = (treadle.App(f"sqlite:///{tmp_path}/jobs.db") for _ in range(2))
    old.task(name="send")(lambda id: None).map(range(600))
    new.task(name="send")(lambda id, currency: None)
    drain(new)
    due = sorted(job.scheduled_for for job in new.jobs("scheduled", limit=600).items)
    # They are spread over five seconds, less any time by which the first reports took longer than the last.
    assert len(due) == 600 and (due[-1] - due[0]).total_seconds() > 3.5
