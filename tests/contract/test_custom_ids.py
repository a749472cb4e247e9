"""Custom ids, and what happens when one is taken."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.support import advance, drain


@pytest.mark.parametrize("delay", [0, 60])
def test_by_default_the_unfinished_job_is_kept(app, call, echo, delay):
    first = call(echo.using(id="x", delay=delay).enqueue, 1)
    second = call(echo.using(id="x", queue="other").enqueue, 2)
    assert (first.id, first.created, second.id, second.created) == ("x", True, "x", False)
    assert first == second == call(app.job, "x")
    assert [info.args for info in app.jobs()] == [(1,)]


@pytest.mark.parametrize("delay", [0, 60])
def test_replace_cancels_the_old_job(app, call, echo, ran, delay):
    old = echo.using(id="x", delay=delay).enqueue("old")
    new = call(echo.using(id="x", on_conflict="replace").enqueue, "new")
    advance(app, 61)
    drain(app)
    assert (new.created, ran, app.job("x").result(0)) == (True, ["new"], "new")
    with pytest.raises(treadle.JobCancelled):
        old.result(0)
    assert len({info.id for info in app.jobs()}) == 2


def test_error_refuses_and_stores_nothing_of_the_chunk(app, call, echo):
    strict = echo.using(id="x", on_conflict="error")
    call(strict.enqueue, 1)
    with pytest.raises(ValueError, match="'x'") as caught:
        call(strict.enqueue, 2)
    assert isinstance(caught.value, treadle.DuplicateJob)
    replacing = echo.using(id="x", on_conflict="replace").prepare(3)
    with pytest.raises(treadle.DuplicateJob) as caught:
        call(echo.enqueue_many, [(4,), replacing, strict.prepare(5)])
    assert caught.value.stored == 0
    assert [(info.args, info.state) for info in app.jobs()] == [((1,), "pending")]


@pytest.mark.parametrize(
    ("on_conflict", "created", "runs"), [("keep", [True, False, False], [1]), ("replace", [True] * 3, [3])]
)
def test_an_id_used_again_within_one_chunk(app, echo, ran, on_conflict, created, runs):
    jobs = echo.using(id="x", on_conflict=on_conflict).map([1, 2, 3])
    drain(app)
    assert ([job.created for job in jobs], ran) == (created, runs)


@pytest.mark.parametrize("on_conflict", ["keep", "replace", "error"])
@pytest.mark.parametrize("state", ["completed", "failed", "cancelled"])
def test_a_finished_jobs_id_can_be_used_again(app, echo, broken, state, on_conflict):
    old = (broken if state == "failed" else echo).using(id="x").enqueue("old")
    if state == "cancelled":
        old.cancel()
    drain(app)
    new = echo.using(id="x", on_conflict=on_conflict).enqueue("new")
    assert (new.created, old.info().state, old.info().args) == (True, state, ("old",))
    assert old.delete()
    assert app.job("x").info().args == ("new",)


def test_a_deleted_jobs_id_is_free(app, echo):
    echo.using(id="x").enqueue(1).delete()
    with pytest.raises(treadle.JobNotFound):
        app.job("x")
    assert echo.using(id="x", on_conflict="error").enqueue(2).created


def test_of_many_racing_for_an_id_one_creates_the_job(app, echo):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(echo.using(id="x").enqueue, range(64)))
    assert (sum(job.created for job in jobs), len(set(jobs)), app.jobs().total) == (1, 1, 1)
