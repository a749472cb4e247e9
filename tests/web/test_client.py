"""The Python client, against a real server."""

import asyncio
import socket

import pytest

import treadle
from tests.support import eventually
from treadle.web.client import Client, NewJob


@pytest.fixture
def client(serve):
    with Client(str(serve(token="t").base_url), token="t") as client:
        yield client


def test_jobs_and_queues(app, client):
    first = client.enqueue("add", 2, b=3)
    later, failing = client.enqueue_many([NewJob("add", [1], id="..", delay=3600), NewJob("fail", ["no"])])
    with pytest.raises(TimeoutError, match="still pending"):
        client.result(first.id, timeout=0.01)
    with app.worker():
        assert client.result(first.id) == 5
        with pytest.raises(treadle.JobFailed, match="RuntimeError: no"):
            client.result(failing.id)
    assert client.job(failing.id) == app.job(failing.id).info()
    assert [job.id for job in client.jobs(["scheduled", "completed"], order="asc")] == [first.id, ".."]
    assert client.cancel(later.id)
    with pytest.raises(treadle.JobCancelled):
        client.result(later.id)
    assert (client.retry(later.id), client.delete(first.id), client.pause("default").paused) == (
        True,
        True,
        True,
    )
    assert client.queues() == app.queues()
    assert (client.resume("default").paused, client.purge("default")) == (False, 1)


def test_values(client):
    for key in ("keys", "a/ttl", "ü"):
        client.set_value(key, [key], ttl=60)
        assert client.get_value(key) == [key]
    assert (client.delete_value("ü"), client.get_value("ü", 0), client.keys()) == (True, 0, ["a/ttl", "keys"])


def test_a_priority_queue(client):
    assert [client.push("q", item, 7) for item in "aab"] == [True, False, True]
    assert client.pop("q", 5, "asc") == ["a", "b"]


def test_the_async_twins(app, client):
    async def main():
        async with client, app.worker():
            jobs = await asyncio.gather(*(client.aenqueue("add", n) for n in range(5)))
            return [await client.aresult(job.id, 30) for job in jobs]

    assert asyncio.run(main()) == [1, 2, 3, 4, 5]


def test_errors_are_those_of_the_python_api(serve, client):
    client.enqueue(NewJob("echo", id="taken"))
    for error, text, call in [
        (treadle.JobNotFound, "^No job has the id 'none'", lambda: client.job("none")),
        (
            treadle.DuplicateJob,
            "id 'taken'",
            lambda: client.enqueue(NewJob("echo", id="taken", on_conflict="error")),
        ),
        (treadle.UnknownTask, "'nope'", lambda: client.enqueue("nope")),
        (treadle.InvalidArguments, "expected int", lambda: client.enqueue("add", "1")),
        (treadle.UnstorableValue, "JSON", lambda: client.enqueue("echo", float("nan"))),
    ]:
        with pytest.raises(error, match=text):
            call()
    with Client(str(serve(token="t").base_url)) as stranger, pytest.raises(treadle.RequestRefused) as refused:
        stranger.get_value("k")
    assert refused.value.status == 401


def test_a_silent_server_times_out_and_is_never_taken_for_a_missing_key():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05) as client,
    ):
        with pytest.raises(treadle.StoreUnavailable, match="did not answer"):
            client.get_value("k")
        with pytest.raises(treadle.OutcomeUnknown):
            client.enqueue("add", 1)


def test_a_pipe(app, client):
    pipe = client.pipe("a/b", states=["x", "y"], prefix="p", collector="in")
    message = {"receiver": {"name": "a/b", "id": 1}, "action": {"type": "go"}}
    assert (pipe.register_messages([message, message]), pipe.add("..", "x", "m")) == (1, True)
    (member,) = app.pipes()[0].members(1)
    assert pipe.members(1.0, "in") == pipe.next(1, "in") == pipe.move(1, "x", "y") == [member]
    (stored,) = client.pipes()
    assert stored.merge("..", "y", ["x"]) == ["m"]
    assert (stored.ids(), stored.counts()) == (["..", "1"], {"in": 0, "x": 1, "y": 2})
    assert [client.pipe("a/b").clear(1, "y") for _ in range(2)] == [True, False]


def test_workers(app, client):
    app.group("crew")
    with app.worker(id="w/1", group="crew", report_interval=0.05):
        assert [each.id for each in client.workers()] == ["w/1"]
        assert client.fleet.scale(group="crew", concurrency=3) == ["w/1"]
        eventually(lambda: client.fleet.worker("w/1").concurrency == 3)
        with pytest.raises(treadle.WrongStatus, match="cannot be restarted"):
            client.fleet.restart("w/1")
        assert client.fleet.stop("w/1") == ["w/1"]
        eventually(lambda: not client.fleet.worker("w/1").status.live)
    assert (client.workers(), client.fleet.logs("w/1")) == (app.workers(), app.fleet.logs("w/1"))
    client.fleet.unregister("w/1")
    with pytest.raises(treadle.WorkerNotFound):
        client.fleet.worker("w/1")
