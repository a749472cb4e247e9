"""Lanes, unique jobs, workflows and limits over HTTP."""

import pytest

import treadle
from treadle.web.client import Client, NewJob


@pytest.fixture
def client(http):
    with Client(str(http.base_url)) as client:
        yield client


def test_options_reach_the_job(client):
    options = {"lane": 7, "unique": "k", "debounce": 50, "max_wait": 20, "expires": 5}
    first, second = client.enqueue_many(NewJob("add", [n], **options) for n in (1, 2))
    assert (first.id, first.created, second.created) == (second.id, True, False)
    job = first.info()
    assert (job.args, job.lane, job.unique) == ((2,), "7", "k")
    assert round((job.expires_at - job.created_at).total_seconds()) == 25
    by_arguments = client.enqueue_many(NewJob("add", [n], unique=True) for n in (1, 2, 1))
    assert [job.created for job in by_arguments] == [True, True, False]


def test_a_job_waits_for_others_and_shows_its_workflow(app, client):
    client.enqueue(NewJob("add", [1], id="first"))
    last = client.enqueue(NewJob("echo", after=["first"]))
    found = [(job.id, job.state, job.after) for job in client.job("first").workflow()]
    assert found == [("first", "pending", []), (last.id, "waiting", ["first"])]
    with pytest.raises(treadle.InvalidOption, match=r"jobs\[1\]: after: .*nothing"):
        client.enqueue_many([NewJob("echo"), NewJob("echo", after=["nothing"])])
    assert app.jobs().total == 2


def test_a_lane_is_needed_only_where_the_task_is_known(app, client):
    app.task(name="sync", lane_limit=treadle.Limit(ordered=True))(lambda: None)
    with pytest.raises(treadle.InvalidOption, match="needs a lane"):
        client.enqueue("sync")
    with app.worker():
        client.enqueue(NewJob("sync", lane="a")).result(10)
        assert client.queues()[0].limits == {"sync": "each lane: ordered"}
    app.registry.remove("sync")
    assert client.enqueue("sync").created
