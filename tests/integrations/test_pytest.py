"""The pytest plugin, used as a project's tests would use it."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

import treadle
from treadle.integrations.pytest import sandbox

ROOT = Path(__file__).parents[2]


@pytest.fixture
def treadle_app(tmp_path):
    return treadle.App(f"sqlite:///{tmp_path}/real.db")


@pytest.fixture
def task(treadle_app):
    return lambda function, **options: treadle_app.task(name="t", **options)(function)


def test_the_real_store_is_untouched_and_comes_back(treadle_app, task):
    add = task(lambda a, b: a + b)
    kept = add.enqueue(1, 1)
    for _ in range(2):
        with sandbox(treadle_app) as jobs:
            assert (treadle_app.jobs().total, treadle_app.store.get("k")) == (0, None)
            treadle_app.store.set("k", 1)
            job = add.enqueue(2, 3)
            jobs.drain()
            assert job.result(0) == 5
    assert [(job.id, job.state) for job in treadle_app.jobs()] == [(kept.id, "pending")]
    assert treadle_app.store.get("k") is None


def test_arguments_match_however_they_were_given(treadle_jobs, task):
    send = task(lambda to, subject="Hello", *rest, **more: None)
    send.using(priority=3).enqueue(to="ann", cc=["bo"])
    assert treadle_jobs.assert_enqueued(send, "ann", subject="Hello").priority == 3
    treadle_jobs.assert_enqueued(send, cc=["bo"])
    treadle_jobs.assert_not_enqueued(send, "bo")
    with pytest.raises(AssertionError, match=r"t\('bo'\) was not enqueued.*\n  t\(to='ann', cc=\['bo'\]\)"):
        treadle_jobs.assert_enqueued(send, "bo")
    with pytest.raises(AssertionError, match="was enqueued"):
        treadle_jobs.assert_not_enqueued(send)


def test_a_misspelt_argument_cannot_pass(treadle_jobs, task):
    with pytest.raises(treadle.InvalidArguments, match="too"):
        treadle_jobs.assert_not_enqueued(task(lambda to: None), too="ann")


@pytest.mark.parametrize("retries", [0, 3])
def test_drain_raises_the_original_error(treadle_jobs, task, retries):
    task(lambda: 1 / 0, retries=retries).enqueue()
    with pytest.raises(ZeroDivisionError):
        treadle_jobs.drain()
    treadle_jobs.drain()


def test_drain_raises_what_happens_outside_the_task(treadle_jobs, treadle_app, task):
    task(lambda: object()).enqueue()
    with pytest.raises(treadle.UnstorableValue):
        treadle_jobs.drain()

    @treadle_app.task(timeout=0.01)
    async def stuck():
        await asyncio.Event().wait()

    stuck.enqueue()
    with pytest.raises(treadle.JobTimedOut):
        treadle_jobs.drain()


def test_the_clock_passes_delays_retries_and_ttls(treadle_jobs, treadle_app, task):
    job = task(lambda: 1 / (treadle.current_job().attempt // 4)).using(delay=3600).enqueue()
    treadle_app.store.set("k", 1, ttl=60)
    treadle_jobs.advance(3000)
    treadle_jobs.drain()
    assert (job.info().attempts, treadle_app.store.get("k")) == (0, None)
    treadle_jobs.run_for(timedelta(minutes=20), check=False)
    assert (job.result(0), job.info().attempts) == (1, 4)


def test_postponing_is_no_failure(treadle_jobs, task):
    job = task(lambda: treadle.current_job().sleep("nap", 600)).enqueue()
    treadle_jobs.run_for(300)
    assert job.info().state == "scheduled"
    treadle_jobs.run_for(301)
    assert job.info().state == "completed"


def test_a_job_is_driven_through_its_signals(treadle_jobs, task):
    @task
    def review(document):
        current = treadle.current_job()
        current.step("ask", current.emit, "asked")
        current.emit(current.wait_for("approved"))

    handle = review.enqueue(7)
    job = treadle_jobs.assert_enqueued(review, 7)
    assert treadle_jobs.output(job) == []
    with pytest.raises(AssertionError, match=r"t\(7\) does not wait .* It is pending. Call drain"):
        treadle_jobs.assert_waiting(job, "approved")
    treadle_jobs.drain()
    assert treadle_jobs.assert_waiting(job, "approved").state == "scheduled"
    assert treadle_jobs.output(job) == ["asked"]
    with pytest.raises(AssertionError, match="It waits for the signal 'approved'"):
        treadle_jobs.assert_waiting(handle, "aproved")

    treadle_jobs.signal(job, "approved", {"by": "ada"})
    treadle_jobs.drain()
    assert treadle_jobs.output(handle) == ["asked", {"by": "ada"}]
    with pytest.raises(AssertionError, match="It is completed"):
        treadle_jobs.signal(job, "approved")
    with pytest.raises(treadle.InvalidOption, match="a Job"):
        treadle_jobs.output(review)


def test_the_clock_passes_the_timeout_of_a_wait(treadle_jobs, task):
    job = task(lambda: treadle.current_job().wait_for("go", timedelta(days=3))).enqueue()
    treadle_jobs.run_for(timedelta(days=2))
    treadle_jobs.assert_waiting(job, "go")
    with pytest.raises(treadle.WaitTimeout):
        treadle_jobs.run_for(timedelta(days=2))


@pytest.fixture
def invert(treadle_app):
    return treadle_app.task(name="invert", retries=0)(lambda number: 1 / number)


@pytest.mark.parametrize("in_chain", [False, True])
def test_a_childs_failure_is_raised_only_through_a_caller_that_lets_it_pass(
    treadle_jobs, task, invert, in_chain
):
    @task
    def parent(careful):
        try:
            treadle.current_job().call(
                "child", invert.prepare(0).then(invert) if in_chain else invert.prepare(0)
            )
        except treadle.JobFailed:
            if not careful:
                raise
        return "caught"

    job = parent.enqueue(careful=True)
    treadle_jobs.drain()
    assert job.result(0) == "caught"
    parent.enqueue(careful=False)
    with pytest.raises(treadle.JobFailed, match="ZeroDivisionError"):
        treadle_jobs.drain()


def test_a_tolerant_gather_excuses_only_the_final_failures_of_its_members(treadle_jobs, task, invert):
    def tolerant(*calls):
        return treadle.gather(calls, return_exceptions=True)

    job = tolerant(invert.prepare(0), invert.prepare(2)).enqueue()
    treadle_jobs.drain()
    assert [type(each) for each in job.result(0)] == [treadle.JobFailed, float]
    for flow in (
        treadle.gather([invert.prepare(0)]),
        invert.prepare(0).then(tolerant(task(lambda *_: None).prepare())),
        tolerant(invert.using(retries=1).prepare(0)),
    ):
        flow.enqueue()
        with pytest.raises(ZeroDivisionError):
            treadle_jobs.drain()


def test_schedules_fire_as_time_passes(treadle_jobs, treadle_app, task):
    runs = []
    treadle_app.every(600, task(lambda: runs.append(1)).prepare())
    treadle_jobs.advance(600)
    treadle_jobs.drain()
    assert len(runs) == 1
    treadle_jobs.run_for(timedelta(hours=1))
    assert len(runs) == 7


def test_isolated_tasks_stay_in_the_sandbox(treadle_jobs, task):
    job = task(lambda: os.getpid(), isolate=True).enqueue()
    treadle_jobs.drain()
    assert job.result(0) == os.getpid()


def test_rates_and_endless_streams_do_not_hold_up_a_drain(treadle_jobs, treadle_app, task):
    limits = {"limit": treadle.Limit(rate="1/h"), "lane_limit": treadle.Limit(running=1, rate="1/h")}
    echo = task(lambda n: n, **limits).using(lane="a")

    @treadle_app.stream(into=echo)
    def endless(cursor):
        yield from itertools.count()

    jobs = echo.map(range(3))
    treadle_jobs.drain()
    assert [job.result(0) for job in jobs] == [0, 1, 2] and treadle_app.jobs().total == 3


def test_ctrl_c_reaches_the_test(treadle_jobs, task):
    async def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.Event().wait()

    task(interrupt).enqueue()
    with pytest.raises(KeyboardInterrupt):
        treadle_jobs.drain()


def run_pytest(*args, cwd):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "pytest_treadle", *args]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True).stdout


def test_it_loads_nothing_until_used_and_then_asks_for_the_app(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_idle(): assert not {'treadle', 'msgspec', 'apsw'} & set(sys.modules)\n"
        "def test_unconfigured(treadle_jobs): pass\n"
    )
    output = run_pytest(cwd=tmp_path)
    assert "1 passed, 1 error" in output and "def treadle_app():" in output


def test_the_example(tmp_path):
    assert "3 passed" in run_pytest(ROOT / "examples/integrations/test_signup.py", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_inline_drain_runs_jobs_middleware_and_failure_hooks_on_the_tests_thread(
    treadle_app, treadle_jobs
):
    seen = []

    def note(what):
        seen.append((what, threading.current_thread()))

    @treadle_app.middleware
    def around(job):
        note("middleware")
        yield

    @treadle_app.task(retries=1, isolate=True)
    def fail():
        note("job")
        raise KeyError

    treadle_app.on_failure(lambda job, error: note("hook"))
    fail.enqueue()
    treadle_jobs.run_for(60, check=False, inline=True, concurrency=4)
    here = threading.current_thread()
    assert seen == [(what, here) for what in ("middleware", "job", "middleware", "job", "hook")]


def test_inline_jobs_can_wait_for_each_others_results(treadle_app, treadle_jobs):
    @treadle_app.task
    def leaf() -> int:
        return threading.get_ident()

    @treadle_app.task
    async def middle() -> int:
        return await (await leaf.aenqueue()).aresult(10)

    @treadle_app.task
    def root() -> list[int]:
        return [leaf.enqueue().result(10), middle.enqueue().result(10)]

    job = root.enqueue()
    treadle_jobs.drain(inline=True)
    assert job.result(0) == [threading.get_ident()] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_timeouts_apply_inline(treadle_jobs, task, is_async):
    def spin():
        while True:
            treadle.current_job().raise_if_cancelled()

    async def hang():
        await asyncio.Event().wait()

    task(hang if is_async else spin, timeout=0.05, retries=0).enqueue()
    with pytest.raises(treadle.JobTimedOut):
        treadle_jobs.drain(inline=True)


@pytest.mark.parametrize("retries", [0, 3])
def test_ctrl_c_in_an_inline_job_ends_the_drain(treadle_jobs, task, retries):
    task(lambda: signal.default_int_handler(signal.SIGINT, None), retries=retries).enqueue()
    with pytest.raises(KeyboardInterrupt):
        treadle_jobs.drain(check=False, inline=True)
