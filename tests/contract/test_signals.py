"""Signals: a job sleeps until one comes, and none is lost, repeated or reordered."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.client import signals


@dataclass
class Approval:
    by: str
    on: date


@pytest.fixture(params=["thread", "coroutine"])
def waiter(request, app):
    """A task that waits for the signal "go" once for each timeout that it is given, and returns what it got."""

    def blocking(*timeouts):
        got = []
        for timeout in timeouts:
            try:
                got.append(treadle.current_job().wait_for("go", timeout))
            except treadle.WaitTimeout:
                got.append("timed out")
        return got

    async def on_loop(*timeouts):
        got = []
        for timeout in timeouts:
            try:
                got.append(await treadle.current_job().await_for("go", timeout))
            except treadle.WaitTimeout:
                got.append("timed out")
        return got

    return app.task(name="waiter", retries=0)(blocking if request.param == "thread" else on_loop)


def test_a_job_sleeps_until_its_signal(app, waiter, call):
    job = waiter.enqueue(None)
    drain(app)
    info = job.info()
    assert (info.state, info.scheduled_for, info.failures) == ("scheduled", None, 0)
    assert info.waiting_for == [treadle.Awaited("signal", "go")]
    with pytest.raises(TimeoutError, match="waits for the signal 'go'"):
        job.result(0)

    assert call(job.signal, "another") is True
    assert job.info().state == "scheduled"
    assert call(job.signal, "go", {"by": ("ada", 1)}) is True
    assert (job.info().state, job.info().waiting_for) == ("pending", [])
    drain(app)
    assert job.result(0) == [{"by": ("ada", 1)}]


def test_early_signals_are_received_in_order_and_each_once(app, waiter):
    job = waiter.enqueue(*[60] * 12)
    for value in range(11):
        job.signal("go", value)
    drain(app)
    assert job.info().state == "scheduled"
    job.signal("go")
    drain(app)
    assert job.result(0) == [*range(11), None]


def test_a_signal_that_comes_while_the_job_is_going_to_sleep_wakes_it(app):
    @app.task
    def late():
        current = treadle.current_job()
        try:
            return current.wait_for("go", 3 * 86_400)
        finally:
            if current.attempt == 1:
                app.job(current.id).signal("go", "just now")

    job = late.enqueue()
    drain(app)
    assert job.result(0) == "just now"


def test_a_timeout_stays_a_timeout_when_the_signal_comes_after_it(app, waiter):
    job = waiter.enqueue(60, 3600)
    drain(app)
    advance(app, 30)
    job.retry()  # Running early neither ends the wait nor restarts it.
    drain(app)
    advance(app, 31)
    drain(app)
    job.signal("go", "late")
    drain(app)
    assert job.result(0) == ["timed out", "late"]


def test_a_timeout_of_zero_only_looks(app, waiter):
    job = waiter.enqueue(0, 0, -5)
    job.signal("go", 1)
    drain(app)
    assert (job.result(0), job.info().attempts) == ([1, "timed out", "timed out"], 1)


def test_an_uncaught_timeout_fails_the_job_at_once_and_a_retry_by_hand_waits_again(app):
    job = app.task(name="t", retries=5)(lambda: treadle.current_job().wait_for("go", 60)).enqueue()
    for _ in range(2):
        drain(app)
        assert job.info().state == "scheduled"
        advance(app, 61)
        drain(app)
        assert (job.info().state, job.info().failures) == ("failed", 1)
        assert "WaitTimeout" in job.info().error
        assert job.signal("go") is False
        job.retry()
    job.signal("go", 7)
    drain(app)
    assert job.result(0) == 7


def test_a_retry_for_another_reason_sees_the_same_values(app, ran):
    @app.task(retries=0)
    def flaky():
        current = treadle.current_job()
        with pytest.raises(treadle.WaitTimeout):
            current.wait_for("never", 0)
        ran.append(current.wait_for("go"))
        assert len(ran) > 1

    job = flaky.enqueue()
    job.signal("go", "first")
    drain(app)
    job.retry()
    job.signal("go", "second")
    job.signal("never")
    drain(app)
    assert (job.info().state, ran) == ("completed", ["first", "first"])


@pytest.mark.parametrize("end", ["complete", "cancel", "delete"])
def test_signalling_a_finished_job_says_so(app, echo, end):
    job = echo.enqueue()
    drain(app) if end == "complete" else getattr(job, end)()
    assert job.signal("go") is False


def test_signals_from_many_senders_reach_a_running_job_each_once(app, waiter):
    def send(sender):
        pauses = random.Random(sender)
        for number in range(10):
            assert job.signal("go", [sender, number])
            if pauses.random() < 0.3:
                eventually(lambda: job.info().state in ("scheduled", "completed"))

    job = waiter.enqueue(*[None] * 40)
    with app.worker(), ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
        got = job.result(30)
    for sender in range(4):
        assert [number for each, number in got if each == sender] == list(range(10))


def test_waits_side_by_side_wake_for_either_and_keep_the_earlier_timeout(app):
    @app.task
    async def both():
        current = treadle.current_job()
        waits = current.await_for("a", 600), current.await_for("b", 60)
        return [str(each) for each in await asyncio.gather(*waits, return_exceptions=True)]

    job = both.enqueue()
    drain(app)
    assert {each.name for each in job.info().waiting_for} == {"a", "b"}
    job.signal("a", "first")
    drain(app)
    assert [each.name for each in job.info().waiting_for] == ["b"]
    advance(app, 61)
    drain(app)
    assert job.result(0) == ["first", "The signal 'b' did not come in time."]


def test_a_value_is_converted_to_the_type_that_the_wait_names(app):
    @app.task
    def approve() -> Approval:
        while True:
            try:
                return treadle.current_job().wait_for("go", type=Approval)
            except treadle.InvalidArguments:
                continue

    plain, typed = approve.enqueue(), approve.enqueue()
    plain.signal("go", {"by": 7})
    plain.signal("go", {"by": "ada", "on": "2030-01-02"})
    typed.signal("go", Approval("ada", date(2030, 1, 2)))
    drain(app)
    assert plain.result(0) == typed.result(0) == Approval("ada", date(2030, 1, 2))


def test_bad_signals_are_refused(app, echo, monkeypatch):
    job = echo.enqueue()
    with pytest.raises(treadle.InvalidOption, match="signal's name"):
        job.signal("a\tb")
    with pytest.raises(treadle.UnstorableValue):
        job.signal("go", object())
    monkeypatch.setattr(signals, "MAX_SIGNALS", 3)
    assert all(job.signal("go") for _ in range(3))
    with pytest.raises(treadle.InvalidOption, match="at most 3 signals"):
        job.signal("go")


def test_a_wait_is_refused_where_a_replay_could_not_repeat_it(app):
    def wait(*_):
        return treadle.current_job().wait_for("go")

    in_step = app.task(name="in step", retries=0)(lambda: treadle.current_job().step("outer", wait)).enqueue()
    in_batch = app.batch_task(name="in batch", retries=0)(lambda items: wait()).enqueue(1)
    drain(app)
    assert "inside the step 'outer'" in in_step.info().error
    assert "A batch task cannot" in in_batch.info().error
    with pytest.raises(treadle.NoCurrentJob, match="called directly"):
        app.task(name="direct")(wait)()


@pytest.mark.parametrize(("mended", "result"), [(False, [3, 4]), (True, ["one", "two"])])
def test_a_retry_by_hand_skips_a_signal_that_still_does_not_fit(app, mended, result):
    kind = int

    @app.task
    def add():
        return [treadle.current_job().wait_for("go", type=kind) for _ in range(2)]

    job = add.enqueue()
    for value in ("one", "two", 3, 4):
        job.signal("go", value)
    drain(app)
    assert "Wrong value for the signal" in job.info().error
    kind = str if mended else int
    for _ in range(1 if mended else 2):
        assert job.retry()
        drain(app)
    assert job.result(0) == result


def test_a_value_may_be_of_a_class_that_only_the_wait_names(app):
    job = app.task(name="t")(lambda: treadle.current_job().wait_for("go", type=Approval).by).enqueue()
    job.signal("go", Approval("ada", date(2030, 1, 2)))
    drain(app)
    assert job.result(0) == "ada"


def test_a_signal_that_was_skipped_before_a_timeout_stays_skipped(app):
    @app.task(name="twice")
    def twice():
        current = treadle.current_job()
        with pytest.raises(treadle.WaitTimeout):
            current.wait_for("number", timeout=0, type=int)
        return current.wait_for("number", type=int)

    job = twice.enqueue()
    job.signal("number", "no number")
    drain(app)
    assert job.retry()
    drain(app)
    job.signal("number", 5)
    drain(app)
    assert job.result(0) == 5
