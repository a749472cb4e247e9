"""The Python client, against a real server."""

import asyncio
import inspect
import logging
import socket
import subprocess
import sys
import threading
import time
import traceback
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import treadle
from benchmarks.harness import free_port
from tests.support import drain, eventually
from treadle.compat.routes.tasks import FullSite
from treadle.engines import ops
from treadle.web.access import Access
from treadle.web.client import Client, NewJob, NewSchedule
from treadle.web.client.connection import Connection
from treadle.web.server import Server


@pytest.fixture
def client(serve):
    with Client(str(serve(token="t").base_url), token="t") as client:
        yield client


def test_jobs_and_queues(app, client):
    first = client.enqueue("add", 2, b=3)
    later, failing = client.enqueue_many([NewJob("add", [1], id="..", delay=3600), NewJob("fail", ["no"])])
    with pytest.raises(TimeoutError, match="still pending"):
        first.result(timeout=0.01)
    with app.worker():
        assert first.result() == 5
        with pytest.raises(treadle.JobFailed, match="RuntimeError: no"):
            failing.result()
    assert (client.job(failing.id).info(), failing.logs()) == (
        app.job(failing.id).info(),
        app.job(failing.id).logs(),
    )
    assert [job.id for job in client.jobs(["scheduled", "completed"], order="asc")] == [first.id, ".."]
    assert later.cancel()
    with pytest.raises(treadle.JobCancelled):
        later.result()
    assert (later.retry(), first.delete(), first.delete()) == (True, True, False)
    queue = client.queue()
    queue.pause()
    assert queue.is_paused() and client.queues() == app.queues() == [queue.info()]
    queue.resume()
    assert (queue.is_paused(), queue.purge([]), client.jobs([]).total, queue.purge()) == (False, 0, 0, 1)
    assert (queue.retry_failed(), client.cancel_jobs("pending"), client.retry_jobs()) == (1, 1, 0)
    assert (queue.counts()["cancelled"], client.delete_jobs(None)) == (1, 1)


def test_as_completed_takes_its_handles_beside_those_of_the_app(app, client):
    async def collect(jobs):
        async with client:
            return [job async for job in treadle.as_completed(jobs, 30)]

    custom, gone, later = client.enqueue_many(
        NewJob("add", [1], **options) for options in ({"id": "a&id=é /" * 20}, {}, {"delay": 3600})
    )
    jobs = [custom, gone, *client.enqueue_many([NewJob("add", [1])] * 300), app.task_named("add").enqueue(1)]
    gone.delete()
    ended = treadle.as_completed([later, *jobs], timeout=0)
    assert next(ended) is gone
    with pytest.raises(treadle.ResultTimeout, match="303 of 304 jobs"):
        next(ended)
    with app.worker():
        assert sorted(job.id for job in asyncio.run(collect(jobs))) == sorted(job.id for job in jobs)


def test_unfinished_jobs_with_custom_ids_are_looked_up_together(app, monkeypatch):
    ids = [app.task_named("add").using(id=f"order-{number}").enqueue().id for number in range(20)]
    app.job(ids[0]).cancel()
    looked_up, key_of = [], app.client.key_of
    monkeypatch.setattr(app.client, "key_of", lambda job_id: looked_up.append(job_id) or key_of(job_id))
    assert ops.run(app.client.ended_among([*ids, "gone"])) == [ids[0], "gone"]
    assert sorted(looked_up) == ["gone", ids[0]]


@pytest.mark.parametrize("call", ["result", "tag"])
def test_a_wait_outlasts_a_restart_of_the_server(app, tasks, call, monkeypatch):
    answers, check = [], Connection.raise_if_refused
    monkeypatch.setattr(
        Connection, "raise_if_refused", lambda own, answer: answers.append(answer) or check(own, answer)
    )

    def started(port):
        server = Server(FullSite(app, Access(app, bound_to="127.0.0.1")), "127.0.0.1", port)
        server.start()
        return server

    server = started(port := free_port())
    with Client(server.url) as client, ThreadPoolExecutor() as pool:
        job = client.enqueue(NewJob("add", [1], tags=["t"]))
        waiting = pool.submit(job.result if call == "result" else client.tag("t").wait, 30)
        eventually(lambda: any(answer.request.method == "GET" for answer in answers))
        server.stop()
        time.sleep(0.3)
        drain(app)
        server = started(port)
        try:
            assert waiting.result() == (
                app.job(job.id).result(0) if call == "result" else app.tag("t").counts()
            )
        finally:
            server.stop()


def test_its_calls_have_the_librarys_names_parameters_and_defaults(app, client):
    @app.stream(into=app.task_named("echo"))
    def feed():
        yield 1

    job = client.enqueue("add", 1)
    pairs = [(client, app), (job, app.job(job.id)), (client.stream_named("s"), feed)]
    pairs += [(getattr(client, name), getattr(app, name)) for name in ("store", "fleet", "schedules")]
    pairs += [
        (getattr(client, name)("x"), getattr(app, name)("x"))
        for name in ("queue", "priority_queue", "pipe", "tag")
    ]
    differing = set()
    for remote, local in pairs:
        for name in vars(type(remote)):
            if hasattr(remote, f"a{name}") and not name.startswith("enqueue"):
                ours, theirs = (
                    [
                        (each.name, each.default)
                        for each in inspect.signature(getattr(it, name)).parameters.values()
                    ]
                    for it in (remote, local)
                )
                if ours != theirs[: len(ours)]:
                    differing.add(f"{type(remote).__name__}.{name}")
    assert differing == {"RemoteSchedules.add", "RemoteTag.then"}


def test_it_loads_no_server():
    code = "import sys, treadle.web.client; print({'starlette', 'uvicorn', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_store(client):
    store = client.store
    for key in ("keys", "a/ttl", "ü"):
        store.set(key, [key], ttl=60)
        assert (store.get(key), store.exists(key), 0 < store.ttl(key) <= 60) == ([key], True, True)
    assert (store.delete("ü"), store.get("ü", 0), store.keys()) == (True, 0, ["a/ttl", "keys"])
    store.flush()
    assert store.keys() == []


def test_a_priority_queue(client):
    queue = client.priority_queue("q")
    assert ([queue.push(item, 7) for item in "aab"], queue.push_many({"c": 9, "d": 1})) == (
        [True, False, True],
        2,
    )
    assert (queue.peek(), queue.items(1, "asc"), queue.count(7, float("inf"))) == (["c"], [("d", 1)], 3)
    assert [job.info().args for job in queue.feed("echo", 1)] == [("c",)]
    assert (client.priority_queues(), queue.pop(5, "asc")) == (["q"], ["d", "a", "b"])


def test_schedules(app, client):
    added = client.schedules.add("a/b", NewSchedule("add", [2], every=3600))
    assert [added] == client.schedules.list() == app.schedules.list()
    assert (client.schedules.pause("a/b").paused, client.schedules.resume("a/b").paused) == (True, False)
    assert (client.schedules.run_now("a/b").info().args, client.schedules.remove("a/b")) == ((2,), True)
    with pytest.raises(treadle.ScheduleNotFound, match=r"^No schedule has the name 'a/b'\.$"):
        client.schedules.get("a/b")


def test_streams(app, client):
    @app.stream(into=app.task_named("echo"), name="a/b")
    def days(cursor: date | None):
        yield 1

    stream = client.stream_named("a/b")
    assert stream.restart("2030-01-31").id == "stream:a/b" and days.info().cursor == date(2030, 1, 31)
    stream.stop()
    assert [(each.state, each.cursor) for each in client.streams()] == [("stopped", "2030-01-31")]
    stream.restart()
    assert (stream.info().state, stream.info().cursor) == ("pending", "2030-01-31")
    stream.restart(None)
    assert days.info().cursor is None
    with pytest.raises(treadle.StreamNotFound):
        client.stream_named("other").stop()


def test_the_async_twins(app, client):
    async def main():
        async with client, app.worker():
            jobs = await asyncio.gather(*(client.aenqueue("add", n) for n in range(5)))
            return [await job.aresult(30) for job in jobs]

    assert asyncio.run(main()) == [1, 2, 3, 4, 5]


def test_it_outlives_an_event_loop(client):
    assert [asyncio.run(client.aqueues()) for _ in range(2)] == [[], []]


@pytest.mark.parametrize(
    "given",
    [{"token": "secret\n"}, {"url": "http://me:secret@localhost:port"}, {"url": "localhost"}, {"url": 5}],
)
def test_a_senseless_url_or_token_is_refused_and_not_shown(given):
    with pytest.raises(treadle.InvalidOption) as refused:
        Client(**given)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    ("link", "authorization"),
    [
        ("http://ada:hush%40hush@{}/jobs", f"Basic {b64encode(b'ada:hush@hush').decode()}"),
        ("http://{}/jobs/?token=hush", "Bearer hush"),
        ("http://{}/jobs?token=hush&Token=hush#hush", "Bearer hush"),
    ],
)
def test_a_password_or_token_in_the_url_is_sent_but_never_shown(link, authorization, caplog):
    received, shown = [], []

    class Refuses(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, self.headers["authorization"]))
            self.send_error(401 if len(received) == 1 else 502)

    async def ask_on_a_loop():
        async with client:
            await client.aqueues()

    caplog.set_level(logging.DEBUG)
    with HTTPServer(("127.0.0.1", 0), Refuses) as proxy:
        client = Client(link.format(f"127.0.0.1:{proxy.server_port}"))
        for ask in (client.queues, lambda: asyncio.run(ask_on_a_loop())):
            threading.Thread(target=proxy.handle_request).start()
            with pytest.raises(treadle.TreadleError) as refused:
                ask()
            shown += traceback.format_exception(refused.value)
    assert received == [("/jobs/api/v1/queues", authorization)] * 2
    assert "/jobs/api/v1/queues" in caplog.text and "hush" not in caplog.text + "".join(shown)


def test_large_changes_to_a_pipe(client):
    pipe, kinds = client.pipe("p"), [f"{number:05}" for number in range(10_001)]
    members = [f'{{"type":"{kind}"}}' for kind in kinds]
    messages = [{"receiver": {"name": "", "id": 1}, "action": {"type": kind}} for kind in kinds]
    assert pipe.register_messages(messages) == 10_001
    assert pipe.merge(1, "failed", ["collector"]) == pipe.next(1, "collector") == members
    assert pipe.move(1, "processing", "done") == members
    assert pipe.counts(1) == {"collector": 0, "processing": 0, "done": 10_001, "failed": 10_001}


def test_a_write_that_a_proxy_gave_up_on_may_have_happened():
    class TimesOut(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(504)

    with (
        HTTPServer(("127.0.0.1", 0), TimesOut) as proxy,
        Client(f"http://127.0.0.1:{proxy.server_port}") as client,
    ):
        threading.Thread(target=proxy.handle_request).start()
        with pytest.raises(treadle.OutcomeUnknown, match="504"):
            client.enqueue("add", 1)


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
        stranger.store.get("k")
    assert refused.value.status == 401


def test_a_silent_server_times_out_and_is_never_taken_for_a_missing_key():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05) as client,
    ):
        with pytest.raises(treadle.StoreUnavailable, match="did not answer"):
            client.store.get("k")
        with pytest.raises(treadle.OutcomeUnknown):
            client.enqueue("add", 1)


def test_a_pipe(app, client):
    pipe = client.pipe("a/b", states=["x", "y"], prefix="p", collector="in")
    message = {"receiver": {"name": "a/b", "id": 1}, "action": {"type": "go"}}
    assert (pipe.register_messages([message, message]), pipe.add("..", "x", "m")) == (1, True)
    (member,) = app.pipes()[0].members(1)
    assert pipe.members(1.0) == pipe.next(1, "in") == pipe.move(1, "x", "y") == [member]
    (stored,) = client.pipes()
    assert stored.merge("..", "y", ["x"]) == ["m"]
    assert (stored.ids(), stored.counts()) == (["..", "1"], {"in": 0, "x": 1, "y": 2})
    assert [client.pipe("a/b").clear(1, "y") for _ in range(2)] == [True, False]
    assert (pipe.ids("x"), pipe.counts("..")) == ([".."], {"in": 0, "x": 1, "y": 1})
    pipe.drop()
    assert app.pipes() == []


def test_a_pipe_is_processed(app, client):
    app.task(name="handle")(lambda id, members: None)
    client.pipe("p").add(1, "collector", "m")
    assert [job.info().args for job in client.pipe("p").process("handle", 1)] == [("1", ["m"])]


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
