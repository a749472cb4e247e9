"""Child jobs: `call` starts each exactly once, and gives its outcome."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import treadle
from tests.support import advance, drain
from treadle.client.actions import change_jobs


@dataclass
class Receipt:
    number: int


@pytest.fixture
def calling(app):
    """`calling(flow)` enqueues a job that calls the flow as its child, and returns what that gives."""
    flows = []

    @app.task(name="parent")
    def parent(number):
        return treadle.current_job().call("child", flows[number])

    def enqueue(flow, **options):
        flows.append(flow)
        return parent.using(**options).enqueue(len(flows) - 1)

    return enqueue


@pytest.fixture
def flaky(app, ran):
    @app.task(name="flaky", retries=0)
    def flaky(failures):
        ran.append("flaky")
        if ran.count("flaky") <= failures:
            raise ValueError("not yet")
        return "at last"

    return flaky


def test_a_caller_sleeps_until_its_child_has_a_result(app, echo, calling, ran):
    job = calling(echo.using(queue="other").prepare((1, 2)), id="parent")
    drain(app, queues=["default"])
    assert job.info().waiting_for == [treadle.Awaited("child", "child")]
    assert job.info().scheduled_for is None
    assert [(each.task, each.caller) for each in job.workflow()] == [("parent", None), ("echo", "parent")]
    job.retry()
    drain(app, queues=["default"])
    drain(app)
    assert (job.result(0), ran) == ((1, 2), [(1, 2)])


def test_recursion_works_on_one_slot(app):
    @app.task
    async def fibonacci(n: int) -> int:
        if n < 2:
            return n
        current = treadle.current_job()
        return await current.acall("part", fibonacci.prepare(n - 1)) + await current.acall(
            "part", fibonacci.prepare(n - 2)
        )

    job = fibonacci.enqueue(6)
    drain(app, concurrency=1)
    assert (job.result(0), app.jobs(task=fibonacci.name).total) == (8, 25)


def test_a_workflow_view_is_filled_with_children_and_not_with_their_return_jobs(app, echo):
    job = app.task(name="t")(
        lambda: [treadle.current_job().call("c", echo.prepare()) for _ in range(6)]
    ).enqueue()
    drain(app)
    assert [each.task for each in job.workflow(6)] == ["t", *["echo"] * 5]


def test_calls_side_by_side_each_start_once(app, echo, ran):
    @app.task
    async def several():
        current = treadle.current_job()
        return await asyncio.gather(*(current.acall(f"part {n}", echo.prepare(n)) for n in range(5)))

    job = several.enqueue()
    with app.worker():
        assert job.result(30) == sorted(ran) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("size", [0, 3, 1200])
def test_a_child_may_be_a_workflow_of_any_size(app, echo, calling, ran, size):
    job = calling(treadle.gather(map(echo.prepare, range(size))))
    drain(app)
    assert job.result(0) == sorted(ran) == list(range(size))


def test_a_large_child_starts_though_its_caller_died_before_releasing_it(
    app, echo, calling, ran, monkeypatch
):
    def die(*_):
        monkeypatch.undo()
        raise treadle.Retry(delay=0)

    job = calling(treadle.gather(map(echo.prepare, range(600))))
    monkeypatch.setattr("treadle.tasks.plans.change_jobs", die)
    drain(app)
    assert job.result(0) == sorted(ran) == list(range(600))


def test_a_result_keeps_its_class(app):
    @app.task
    def charge() -> Receipt:
        return Receipt(7)

    job = app.task(name="t")(lambda: treadle.current_job().call("charge", charge.prepare()).number).enqueue()
    drain(app)
    assert job.result(0) == 7


def test_a_failure_can_be_caught_and_stays_though_the_child_is_retried(app, flaky):
    @app.task
    def careful():
        current = treadle.current_job()
        with pytest.raises(treadle.JobFailed, match="not yet") as caught:
            current.call("child", flaky.prepare(1))
        current.wait_for("go")
        return caught.value.traceback

    job = careful.enqueue()
    drain(app)
    assert app.retry_jobs() == 1
    drain(app)
    job.signal("go")
    drain(app)
    assert "raise ValueError" in job.result(0)


def test_an_uncaught_failure_fails_every_caller_and_a_retry_by_hand_reaches_the_child(
    app, flaky, echo, calling, ran
):
    middle = app.task(name="middle")(lambda: treadle.current_job().call("child", flaky.prepare(2).then(echo)))
    job = calling(middle.prepare())
    for tries in (1, 2):
        drain(app)
        assert (job.info().state, job.info().failures, ran) == ("failed", 1, ["flaky"] * tries)
        assert "not yet" in job.info().error
        job.retry()
    drain(app)
    assert (job.result(0), app.jobs(task="flaky").total) == ("at last", 1)


def test_a_retry_by_hand_starts_a_new_child_if_the_failed_one_is_gone(app, flaky, calling):
    job = calling(flaky.prepare(1))
    drain(app)
    assert app.delete_jobs("failed", task="flaky") == 1
    job.retry()
    drain(app)
    assert job.result(0) == "at last"


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_ending_a_caller_cancels_its_children_and_theirs(app, echo, calling, action):
    later = echo.using(delay=60)
    middle = app.task(name="middle")(
        lambda: treadle.current_job().call("all", treadle.gather([echo.prepare(1), later.prepare(2)]))
    )
    job = calling(middle.prepare())
    drain(app)
    getattr(job, action)()
    drain(app)
    assert app.jobs(["scheduled", "waiting", "pending", "failed"]).total == 0
    assert [each.state for each in app.jobs(task="echo", order="asc")] == ["completed", "cancelled"]
    assert "Its caller" in app.jobs(task="middle").items[0].error


def test_retrying_a_cancelled_caller_revives_its_children(app, echo, calling, ran):
    flow = treadle.gather([echo.prepare(1), echo.using(queue="other").prepare(2)], return_exceptions=True)
    job = calling(flow)
    drain(app, queues=["default"])
    job.cancel()
    drain(app)
    job.retry()
    drain(app, queues=["default"])
    assert job.info().state == "scheduled"
    drain(app)
    advance(app, 2)
    drain(app)
    assert job.result(0) == ran == [1, 2]


@pytest.mark.parametrize("action", ["cancel_jobs", "delete_jobs"])
def test_a_caller_hears_that_its_child_was_cancelled_or_deleted(app, echo, calling, action):
    job = calling(echo.using(delay=60).prepare())
    drain(app)
    getattr(app, action)("scheduled", task="echo")
    drain(app)
    assert job.info().state == "failed"
    assert job.info().error.startswith("JobCancelled")


@pytest.mark.parametrize(("action", "state"), [("cancel_jobs", "completed"), ("delete_jobs", "failed")])
def test_a_caller_does_not_wait_for_ever_if_its_return_job_is_lost(app, echo, calling, action, state):
    job = calling(echo.using(delay=60).prepare())
    drain(app)
    assert getattr(app, action)("waiting", task="treadle.return") == 1
    advance(app, 7 * 3600)
    drain(app)
    assert job.info().state == state


def test_a_unique_child_is_shared_and_outlives_one_of_its_callers(app, echo, calling, ran):
    shared = echo.using(unique=True, delay=60).prepare("shared")
    first = calling(shared)
    drain(app)
    second = calling(shared)
    drain(app)
    first.cancel()
    advance(app, 61)
    drain(app)
    assert [second.result(0)] == ran == ["shared"]


def test_children_inherit_tags_and_only_they_are_counted(app, echo, calling):
    calling(treadle.gather([echo.prepare(1), echo.prepare(2)]), tags=["order"])
    drain(app)
    assert sorted(job.task for job in app.jobs(tag="order")) == ["echo", "echo", "parent"]


def test_what_is_no_flow_of_this_app_is_refused(app, echo, calling):
    foreign = treadle.App("memory://").task_named("t").prepare()
    jobs = [calling(each, retries=0) for each in (echo, foreign)]
    drain(app)
    assert "a workflow or a prepared call" in jobs[0].info().error
    assert "another app" in jobs[1].info().error


def test_a_retry_by_hand_does_not_repeat_a_call_whose_failure_was_caught(app, flaky, ran):
    @app.task(retries=0)
    def order():
        try:
            return treadle.current_job().call("charge", flaky.prepare(1))
        except treadle.JobFailed:
            ran.append("apology")
            if ran.count("apology") == 1:
                raise ConnectionError from None
            return "apologised"

    job = order.enqueue()
    drain(app)
    job.retry()
    drain(app)
    assert (job.result(0), ran) == ("apologised", ["flaky", "apology", "apology"])


def test_a_large_child_starts_though_the_reply_to_its_last_write_was_lost(app, echo, calling, monkeypatch):
    def insert(engine, jobs, step=None):
        inserted = yield from engine.insert(jobs, step)
        if step:
            raise treadle.StoreUnavailable("The reply was lost.")
        return inserted

    job = calling(treadle.gather(map(echo.prepare, range(600))))
    monkeypatch.setattr("treadle.tasks.plans.insert", insert)
    monkeypatch.setattr("treadle.tasks.plans.change_jobs", refusing_to_cancel(change_jobs))
    drain(app)
    assert job.result(0) == list(range(600))


def refusing_to_cancel(change):
    def checked(client, action, *args):
        assert action != "cancel"
        return change(client, action, *args)

    return checked


def test_a_child_that_was_retried_alone_outlives_its_cancelled_callers_record(app, echo, calling):
    app.keep = treadle.Keep(60)
    job = calling(echo.using(queue="other", id="child").prepare(1))
    drain(app, queues=["default"])
    job.cancel()
    child = app.job("child")
    assert child.retry()
    advance(app, 120)
    for _ in range(2):
        drain(app, queues=["default"])
    assert [each.state for each in app.jobs()] == ["pending"]


def test_unique_children_that_call_each_other_do_not_sleep_for_ever(app):
    @app.task
    def visit(page):
        following = once.prepare({"a": "b", "b": "c", "c": "a"}[page])
        try:
            return page + treadle.current_job().call("next", treadle.gather([following]))[0]
        except treadle.JobFailed as error:
            return f"{page}: {error}"

    once = visit.using(unique=True, unique_for=3600)
    job = once.enqueue("a")
    drain(app)
    assert job.result(0).endswith(": The child 'next' is a unique job that waits for its own caller.")


def test_a_gather_that_is_retried_without_its_cancelled_caller_does_not_spin(app, echo, calling):
    job = calling(treadle.gather([echo.using(queue="other").prepare()], return_exceptions=True))
    drain(app, queues=["default"])
    job.cancel()
    (join,) = app.jobs(task="treadle.gather")
    assert app.retry_jobs("cancelled", task="treadle.gather") == 1
    drain(app)
    assert app.job(join.id).info().state == "scheduled"


def test_a_replay_that_asks_for_another_child_is_refused(app, echo, ran):
    @app.task
    def charge_all(named):
        unpaid = [who for who in "abc" if (who, named) not in ran]
        for who in unpaid:
            treadle.current_job().call(f"charge {who}" if named else "charge", echo.prepare((who, named)))

    same_name, own_names = charge_all.map([False, True])
    drain(app)
    assert (same_name.info().failures, own_names.info().state) == (1, "completed")
    assert "other arguments than in the job's earlier attempt" in same_name.info().error
    assert sorted(ran) == [("a", False), ("a", True), ("b", True), ("c", True)]


def test_a_retry_by_hand_reaches_a_child_whose_error_was_wrapped(app, flaky):
    @app.task(retries=0)
    def order():
        try:
            return treadle.current_job().call("charge", flaky.prepare(1))
        except treadle.JobFailed as error:
            raise RuntimeError("The payment failed.") from error

    job = order.enqueue()
    drain(app)
    job.retry()
    drain(app)
    assert job.result(0) == "at last"


def test_gather_never_gives_a_sleep_as_a_result(app, echo):
    seen = []

    @app.task
    async def both():
        calls = (treadle.current_job().acall(name, echo.prepare(name)) for name in "ab")
        seen.append(await asyncio.gather(*calls, return_exceptions=True))

    job = both.enqueue()
    drain(app)
    assert (job.info().failures, seen) == (0, [["a", "b"]])


def test_children_that_were_cancelled_by_tag_are_revived_with_their_caller(app, echo, calling):
    job = calling(treadle.gather(map(echo.using(queue="other").prepare, "ab")).then(echo), tags=["t"])
    drain(app, queues=["default"])
    assert app.tag("t").cancel() == 4
    assert job.retry()
    drain(app)
    assert job.result(0) == ["a", "b"]


@pytest.mark.parametrize("action", ["cancel_jobs", "delete_jobs"])
def test_clearing_the_backlog_tells_a_caller_that_its_child_has_gone(app, calling, echo, action):
    parent = calling(echo.using(queue="slow").prepare())
    drain(app, queues=["default"])
    assert getattr(app, action)(["waiting", "pending"]) == 1
    drain(app)
    with pytest.raises(treadle.JobFailed, match="JobCancelled"):
        parent.result(0)


def test_deleting_every_job_leaves_no_return_job(app, calling, echo):
    calling(echo.using(queue="slow").prepare())
    drain(app, queues=["default"])
    assert (app.delete_jobs(list(treadle.State)), app.jobs().total) == (3, 0)


def test_a_child_that_a_helper_thread_calls_inherits_the_tags(app, echo):
    @app.task(name="parent")
    def parent():
        with ThreadPoolExecutor() as pool:
            return pool.submit(treadle.current_job().call, "child", echo.prepare(1)).result()

    job = parent.using(tags=["family"]).enqueue()
    drain(app)
    assert (job.result(0), app.jobs(tag="family", task="echo").total) == (1, 1)


def test_a_child_in_its_callers_ordered_lane_is_refused(app):
    @app.task(name="sync", lane_limit=treadle.Limit(ordered=True))
    def sync(lane=None):
        return treadle.current_job().call("next", sync.using(lane=lane).prepare()) if lane else "done"

    same, other = sync.using(lane="a").enqueue("a"), sync.using(lane="a").enqueue("b")
    drain(app)
    assert (same.info().attempts, other.result(0)) == (1, "done")
    assert "its caller's ordered lane" in same.info().error
