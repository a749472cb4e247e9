"""Workflows and durable steps."""

from dataclasses import dataclass
from functools import reduce

import pytest

import treadle
from tests.support import advance, drain
from treadle import gather


@dataclass
class Point:
    x: int


@pytest.fixture
def add(define):
    @define()
    def add(a, b=1):
        return a + b

    return add


def test_each_step_gets_the_result_before_it(app, add, echo, call):
    job = call(add.prepare(1).then(add).then(add, 10).then(add.using(queue="other"), b=100).enqueue)
    unrelated = echo.prepare("x").then(echo.prepare("y")).enqueue()
    assert app.queue().counts()["waiting"] == 3
    drain(app)
    assert (job.result(0), unrelated.result(0)) == (113, "y")


def test_gathers_keep_their_order_and_nest(app, add, echo):
    nested = gather([add.prepare(1).then(add), gather([echo.prepare("a"), gather([])]), echo.prepare(None)])
    fanned = add.prepare(1).then(gather([add, echo])).then(echo)
    flows = [
        nested,
        fanned,
        gather([]).then(echo),
        gather([], app=app),
        echo.prepare().then(gather([])).then(echo),
    ]
    jobs = [flow.enqueue() for flow in flows]
    drain(app)
    assert [job.result(0) for job in jobs] == [[3, ["a", []], None], [3, 2], [], [], []]


def test_models_keep_their_types_through_a_workflow(app, echo, ran):
    @app.task
    def make(x: int) -> Point:
        return Point(x)

    @app.task
    def total(points: list[Point]) -> int:
        return sum(point.x for point in points)

    points = gather([make.prepare(1), make.prepare(2)])
    listed, summed = points.enqueue(), points.then(total).enqueue()
    drain(app)
    assert (listed.result(0), summed.result(0)) == ([Point(1), Point(2)], 3)


def test_a_gather_too_large_for_one_write(app, echo):
    job = gather([echo.prepare(n) for n in range(1600)]).then(echo).enqueue()
    drain(app)
    assert job.result(0) == list(range(1600))


def test_a_job_can_wait_for_any_others(app, echo, ran):
    done = echo.enqueue("done")
    drain(app)
    others = echo.using(delay=60).map(range(700))
    echo.using(after=[done, *others], priority=9).enqueue("last")
    echo.using(after=done).enqueue("at once")
    drain(app)
    assert ran == ["done", "at once"]
    advance(app, 61)
    drain(app)
    assert (ran[-1], len(ran)) == ("last", 703)


def test_a_failure_ends_the_dependants_and_a_retry_revives_them(app, add, echo):
    failures, inverse = (
        [],
        app.task(name="inverse", retries=0)(lambda: 1 / (treadle.current_job().attempt - 1)),
    )
    app.on_failure(lambda job, error: failures.append(job.task))
    job = gather([inverse.prepare().then(add), echo.prepare(0)]).then(echo).enqueue()
    drain(app)
    with pytest.raises(treadle.JobFailed, match=r"inverse.*ZeroDivisionError"):
        job.result(0)
    assert [each.state for each in job.workflow()] == ["failed", "failed", "completed", "failed"]
    assert failures == ["inverse"]
    advance(app, 3 * 86_400)
    drain(app)  # past retention, but the other member's result is still needed
    app.job(job.workflow()[0].id).retry()
    assert job.info().state == "waiting"
    drain(app)
    assert job.result(0) == [2, 0]
    for _ in range(2):
        advance(app, 2 * 86_400)
        drain(app)
    assert app.jobs().total == 0


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_dependants_end_with_no_worker(app, echo, ending):
    first = echo.enqueue()
    dependants = echo.using(after=first).map(range(600))
    last = echo.using(after=dependants[-1]).prepare().then(echo).enqueue()
    getattr(first, ending)()
    assert app.queue().counts()["waiting"] == 0
    assert first.id in dependants[0].info().error
    with pytest.raises(treadle.JobCancelled):
        last.result(0)
    if ending == "cancel":
        assert echo.using(after=first).enqueue().info().state == "cancelled"


def test_nothing_revives_a_job_that_waits_for_a_deleted_one(app, echo, ran):
    cancelled, deleted = echo.map(["cancelled", "deleted"])
    last = echo.using(after=[cancelled, deleted]).enqueue("last")
    cancelled.cancel()
    deleted.delete()
    cancelled.retry()
    last.retry()
    drain(app)
    assert (ran, last.info().state) == (["cancelled"], "cancelled")


def test_a_retry_that_cannot_revive_its_job_runs_none_of_its_parents(app, echo, ran):
    cancelled, deleted = echo.map(["cancelled", "deleted"])
    last = echo.using(after=[deleted, cancelled]).enqueue("last")
    cancelled.cancel()
    deleted.delete()
    assert last.retry() is False
    drain(app)
    assert ran == []


def test_a_retry_needs_no_parent_that_completed_and_was_deleted(app, echo, ran):
    done = echo.enqueue("done")
    drain(app)
    cancelled = echo.enqueue("cancelled")
    last = echo.using(after=[done, cancelled]).enqueue("last")
    cancelled.cancel()
    done.delete()
    assert last.retry() is True
    drain(app)
    assert ran == ["done", "cancelled", "last"]


def test_a_bulk_change_counts_the_dependants_that_changed_with_their_parent(app, echo):
    echo.using(after=[echo.enqueue("first")]).map(range(400))
    assert (app.cancel_jobs(["pending", "waiting"]), app.retry_jobs("cancelled")) == (401, 401)


def test_a_workflow_says_whether_its_last_job_is_new(echo):
    flow = echo.prepare().then(echo.using(id="last"))
    assert [flow.enqueue().created for _ in range(2)] == [True, False]


def test_a_wrong_workflow_stores_nothing(app, echo):
    nothing = app.task(name="nothing")(lambda: None)
    for wrong in (
        lambda: echo.prepare().then(nothing),
        lambda: echo.prepare().then(len),
        lambda: gather([echo]),
        lambda: gather([]),
        lambda: reduce(lambda flow, _: gather([flow]), range(2000), echo.prepare()),
    ):
        with pytest.raises(treadle.TreadleError):
            wrong().enqueue()
    assert app.jobs().total == 0


def test_steps_are_skipped_when_the_job_runs_again(app, ran):
    def make(x) -> Point:
        ran.append(x)
        return Point(x)

    @app.task(backoff=treadle.constant(0))
    def work():
        job = treadle.current_job()
        points = [job.step("make", make, x) for x in (1, 2)]
        large = job.step("large", bytes, 100_000)
        assert job.attempt == 3
        return [point.x for point in points], len(large)

    job = work.enqueue()
    drain(app)
    assert (job.result(0), ran) == (([1, 2], 100_000), [1, 2])


def test_a_sleep_frees_the_slot_and_spends_no_retry(app, ran):
    async def note(word):
        ran.append(word)

    @app.task(retries=0)
    async def work():
        job = treadle.current_job()
        await job.astep("before", note, "before")
        await job.asleep("nap", 3600)
        await job.astep("after", note, "after")

    job = work.enqueue()
    drain(app)
    assert (job.info().state, ran) == ("scheduled", ["before"])
    advance(app, 3601)
    drain(app)
    assert (job.info().state, ran) == ("completed", ["before", "after"])


def test_only_the_owner_saves_a_step(app, ran):
    @app.task
    def work():
        job = treadle.current_job()
        job.step("step", lambda: ran.append("step") or (len(ran) == 1 and app.job(job.id).cancel()))
        ran.append("end")

    job = work.enqueue()
    drain(app)
    job.retry()
    drain(app)
    assert ran == ["step", "step", "end"]
