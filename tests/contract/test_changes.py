"""Changes on a person's behalf reach the jobs that were shown, and explain those that they leave."""

import pytest

from tests.support import advance, drain
from treadle.client import changes
from treadle.client.client import make_query
from treadle.engines.ops import run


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
    assert "wait for jobs that are gone" in run(changes.why_none_changed(app.client, "retry", cancelled))


def test_a_bulk_retry_counts_the_dependants_that_it_revives(app, fail):
    child = fail.using(after=[fail.enqueue()]).enqueue()
    drain(app)
    assert run(changes.change_matching(app.client, "retry", make_query("failed", None, None), None)) == 2
    assert child.info().state == "waiting"
