"""Failed jobs, grouped by their cause."""

import json
import time

import pytest

import treadle
from tests.support import drain
from treadle.moving import migrate


def work(kind):
    if kind.startswith("json"):
        json.loads(kind)
    if kind.startswith("first"):
        raise KeyError(kind)
    if kind.startswith("second"):
        raise KeyError(kind)


FIRST_LINE = work.__code__.co_firstlineno


@pytest.fixture
def task(app):
    return app.task(name="work", retries=0)(work)


def summary(app):
    return [(group.error_type, group.place, group.count) for group in app.failures()]


def at(line):
    return f"{__name__}:{FIRST_LINE + line} in work"


def test_jobs_are_grouped_by_type_and_place_and_not_by_message(app, task, broken, call):
    jobs = task.map(["first 1", "second 1", "json 1", "fine", "first 2", "json 2"])
    drain(app, concurrency=1)
    last = task.using(queue="other").enqueue("first 3")
    broken.enqueue()
    drain(app)
    assert summary(app)[:2] == [("KeyError", at(4), 3), ("JSONDecodeError", at(2), 2)]
    group, *others = call(app.failures, "work")
    assert (len(others), group.task, group.sample.error) == (2, "work", "KeyError: 'first 3'")
    assert (group.first_at, group.last_at) == (jobs[0].info().finished_at, last.info().finished_at)
    assert [job.args for job in call(group.jobs, 2, 1)] == [("first 2",), ("first 1",)]
    assert call(app.failure, group.id) == group


def test_a_group_is_retried_or_deleted_alone(app, task, call):
    task.map(["first"] * 300 + ["second"] * 2 + ["json"])
    drain(app)
    first, second, _ = app.failures()
    assert (call(first.retry), call(second.delete)) == (300, 2)
    assert (summary(app), app.queue().counts()["pending"]) == ([("JSONDecodeError", at(2), 1)], 300)
    with pytest.raises(treadle.FailureGroupNotFound):
        app.failure(first.id)
    drain(app)
    assert app.failure(first.id).count == 300


def test_jobs_that_a_parent_has_failed_have_their_own_group_until_it_is_retried(app, task, echo):
    parent = task.enqueue("first")
    echo.using(after=parent).map(range(2))
    drain(app)
    echo.using(after=parent).enqueue()
    assert summary(app) == [("JobFailed", None, 3), ("KeyError", at(4), 1)]
    parent.retry()
    assert summary(app) == []


def test_a_job_that_will_be_retried_is_in_no_group_and_a_timeout_has_no_place(app):
    @app.task(timeout=0.01, retries=0)
    def slow(number):
        while not treadle.current_job().cancelled:
            time.sleep(0.005)

    slow.map(range(2))
    app.task(name="work")(work).enqueue("first")
    drain(app)
    assert summary(app) == [("JobTimedOut", None, 2)]


def test_imported_jobs_keep_their_groups(app, task, echo):
    source = treadle.App("memory://")
    failing = source.task(name="work", retries=0)(work)
    source.task_named("echo").using(after=failing.map(["first", "first", "json"])[0]).enqueue()
    drain(source)
    migrate(source, app)
    assert [(each.id, each.count, each.last_at) for each in app.failures()] == [
        (each.id, each.count, each.last_at) for each in source.failures()
    ]
    assert app.failures()[0].delete() == 2
