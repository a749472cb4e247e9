"""Streams whose items name their own task."""

from datetime import datetime

import pytest

from tests.support import drain, eventually
from treadle import NamedCall

pytestmark = pytest.mark.parametrize("url", ["memory"], indirect=True)


@pytest.fixture
def add(app):
    return app.task(name="add", aliases=["plus"])(lambda a, b=0: a + b)


def malformed(app):
    return [(job.args[0], job.error) for job in app.jobs("failed", task="feed.malformed", order="asc")]


def test_into_picks_the_tasks_that_may_be_named_and_their_options(app, add):
    other = app.task(name="other")(lambda value: value)
    calls = [NamedCall("plus", [1], {"b": 2}, {"id": "sum"}), NamedCall("unlisted", [1])]
    app.stream(into=[other, add.using(queue="sums")], name="feed")(lambda: calls)
    drain(app)
    job = app.job("sum").info()
    assert (job.task, job.queue, job.result, app.jobs(task="other").total) == ("add", "sums", 3, 0)
    [(kept, error)] = malformed(app)
    assert kept == {"task": "unlisted", "args": [1], "kwargs": {}} and "into=" in error


def test_items_that_make_no_job_are_kept(app, add):
    items = [
        "plain",
        NamedCall("add", [1], options={"countdown": 1}, original="option"),
        NamedCall("add", [1], deadline=datetime(2030, 1, 1), original="naive"),
    ]
    app.stream(name="feed")(lambda: items)
    drain(app)
    expected = [("plain", "NamedCall"), ("option", "delay="), ("naive", "deadline must be")]
    for (item, cause), (kept, error) in zip(expected, malformed(app), strict=True):
        assert kept == item and cause in error


def test_an_item_may_choose_what_a_clash_of_ids_does(app, add):
    choices = [(1, "keep"), (2, "keep"), (3, "error")]
    calls = [NamedCall("add", [n], options={"id": "x", "on_conflict": choice}) for n, choice in choices]
    app.stream(name="feed")(lambda: calls)
    drain(app)
    assert sorted(job.result for job in app.jobs(task="add")) == [1, 3]


def test_max_pending_counts_the_jobs_of_named_tasks(app):
    app.stream(name="feed", max_pending=5)(lambda: (NamedCall("elsewhere", [n]) for n in range(12)))
    with app.worker():
        for expected in (5, 5, 2):
            eventually(lambda expected=expected: app.jobs("pending", task="elsewhere").total == expected)
            assert app.cancel_jobs("pending", task="elsewhere") == expected
