"""Changes on a person's behalf reach the jobs that were shown, and explain those that they leave."""

import pytest

from tests.support import advance, drain
from treadle.client import changes
from treadle.client.client import make_query
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.transfer import ExportedJob
from treadle.model.jobs import UNFINISHED, State


@pytest.fixture
def fail(app):
    return app.task(name="fail", retries=0)(lambda: 1 / 0)


def change(app, action, *jobs):
    return run(changes.change_each(app.client, action, {job.key: job.info().state for job in jobs}))


def test_jobs_that_come_to_match_after_the_cutoff_are_left(app, fail):
    older = fail.using(queue="later").enqueue()
    fail.enqueue()
    drain(app, queues=["default"])
    cutoff = run(changes.cutoff_now(app.client))
    newer = fail.enqueue()
    drain(app)
    assert run(changes.change_matching(app.client, "delete", make_query("failed", None, None), cutoff)) == 1
    assert {job.id for job in app.jobs()} == {older.id, newer.id}


@pytest.mark.parametrize("states", ["pending", UNFINISHED])
def test_a_job_that_appears_after_the_cutoff_under_a_low_key_is_left(app, fail, states):
    shown, call = fail.enqueue(), fail.prepare()
    cutoff = run(changes.cutoff_now(app.client))
    advance(app, 2)
    late = ExportedJob(
        key=10**15, created=cutoff.time + 10**6, line=call.placement.line, state=State.PENDING, body=call.body
    )
    run(admin_of(app.client.engine).import_jobs([late]))
    assert run(changes.change_matching(app.client, "delete", make_query(states, None, None), cutoff)) == 1
    assert [job.id == shown.id for job in app.jobs()] == [False]


@pytest.mark.parametrize("states", ["pending", UNFINISHED])
def test_a_job_that_is_retried_after_the_cutoff_is_left(app, fail, states):
    retried = fail.enqueue()
    drain(app)
    fail.enqueue()
    advance(app, 1)
    cutoff = run(changes.cutoff_now(app.client))
    advance(app, 1)
    retried.retry()
    assert run(changes.change_matching(app.client, "delete", make_query(states, None, None), cutoff)) == 1
    assert [job.id for job in app.jobs()] == [retried.id]


def test_dependants_that_are_revived_after_the_cutoff_are_left(app, fail):
    parent = fail.using(queue="other").enqueue()
    child = fail.using(queue="other", after=[parent]).enqueue()
    grandchild = fail.using(after=[child]).enqueue()
    drain(app)
    fail.using(after=[fail.enqueue()]).enqueue()
    advance(app, 1)
    cutoff = run(changes.cutoff_now(app.client))
    advance(app, 1)
    parent.retry()
    purged = make_query(UNFINISHED, None, "default")
    assert run(changes.change_matching(app.client, "delete", purged, cutoff)) == 2
    assert grandchild.info().state == "waiting"


def test_jobs_from_before_the_clock_was_set_back_are_not_taken_for_newcomers(app, fail):
    fail.enqueue_many([()] * 5)
    advance(app, -30)
    cutoff = run(changes.cutoff_now(app.client))
    assert run(changes.change_matching(app.client, "delete", make_query("pending", None, None), cutoff)) == 5


def test_a_job_that_ended_under_a_fast_clock_is_not_taken_for_a_newcomer(app, fail):
    fail.enqueue()
    advance(app, 86_400)
    drain(app)
    advance(app, -86_400)
    cutoff = run(changes.cutoff_now(app.client))
    assert run(changes.change_matching(app.client, "delete", make_query("failed", None, None), cutoff)) == 1


def test_a_job_and_its_dependant_are_changed_together(app, fail):
    parent = fail.enqueue()
    child = fail.using(after=[parent]).enqueue()
    drain(app)
    assert change(app, "retry", child, parent) == {}
    assert (parent.info().state, child.info().state) == ("pending", "waiting")
    assert change(app, "delete", parent, child) == {}
    assert app.jobs().total == 0


def test_a_retry_that_cannot_get_past_a_deleted_job_says_so(app, fail):
    parent = fail.enqueue()
    child = fail.using(after=[parent]).enqueue()
    parent.delete()
    assert f"It waits for job {parent.id}" in change(app, "retry", child)[child.key]
    assert child.info().state == "cancelled"
    cancelled = make_query("cancelled", None, None)
    assert run(changes.change_matching(app.client, "retry", cancelled, None)) == 0
    assert "or are gone" in run(changes.why_none_changed(app.client, "retry", cancelled))


def test_a_cancelled_job_whose_parent_was_then_deleted_says_why_it_stays(app, fail):
    parent = fail.enqueue()
    child = fail.using(after=[parent]).enqueue()
    child.cancel()
    parent.delete()
    assert "It waits for a job that is gone" in change(app, "retry", child)[child.key]


def test_a_bulk_retry_counts_the_dependants_that_it_revives(app, fail):
    parent = fail.enqueue()
    for _ in range(130):  # more than are changed at once
        fail.using(after=[parent]).enqueue()
    drain(app)
    assert run(changes.change_matching(app.client, "retry", make_query("failed", None, None), None)) == 131
    assert app.jobs(state="waiting").total == 130


def test_a_bulk_retry_keeps_to_its_filter_as_retry_jobs_does(app, fail):
    parent = fail.enqueue()
    fail.using(after=[parent], queue="later").enqueue()
    drain(app)
    query = make_query("failed", None, "later")
    assert (
        run(changes.change_matching(app.client, "retry", query, None)) == app.retry_jobs(queue="later") == 0
    )
    assert "Retry those first" in run(changes.why_none_changed(app.client, "retry", query))
    assert parent.info().state == "failed"


def test_cancelling_all_unfinished_jobs_reaches_one_that_ran_after_the_cutoff(app):
    job = app.task(name="flaky", retries=1, backoff=lambda _: 3600)(lambda: 1 / 0).enqueue()
    cutoff = run(changes.cutoff_now(app.client))
    drain(app)
    assert job.info().state == "scheduled"
    assert run(changes.change_matching(app.client, "cancel", make_query(UNFINISHED, None, None), cutoff)) == 1
    assert job.info().state == "cancelled"
