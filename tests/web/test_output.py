"""Signals and output, over HTTP and through the client."""

import asyncio
import json
import threading
import time
from itertools import islice

import pytest

import treadle
from tests.support import drain, eventually
from treadle.client.output import Output
from treadle.compat.routes.tasks import FullSite
from treadle.web import streaming
from treadle.web.access import Access
from treadle.web.client import Client
from treadle.web.server import Server

every_engine = pytest.mark.parametrize("url", ["memory", "sqlite", "redis", "postgres"], indirect=True)


@pytest.fixture
def talk(app):
    """A task that emits its chunks, and stops at each "..." until the signal "go" gives it one to emit instead."""

    @app.task(name="talk", retries=0)
    def talk(chunks):
        current = treadle.current_job()
        for chunk in chunks:
            current.step("emit", current.emit, current.wait_for("go") if chunk == "..." else chunk)

    return talk


def events_in(text):
    frames = [dict(line.split(": ", 1) for line in each.split("\n")) for each in text.split("\n\n")[:-1]]
    return [(each.get("id"), each["event"], json.loads(each["data"])) for each in frames if "event" in each]


def test_a_signal_wakes_a_job_and_a_finished_job_says_so(app, http, client, talk):
    job = client.enqueue("talk", ["..."])
    drain(app)
    assert job.info().waiting_for == [treadle.Awaited("signal", "go")]
    path = f"/api/v1/jobs/{job.id}/signal"
    assert [http.post(path, json=body).status_code for body in ({}, {"name": "a\tb"})] == [400, 400]
    assert http.get(path).status_code == 405
    assert job.signal("go", {"by": "ada"}) is True
    drain(app)
    assert (list(job.output()), job.info().output_bytes > 0) == ([{"by": "ada"}], True)
    late = http.post(path, json={"name": "go"})
    assert (late.json(), "has finished" in late.headers["treadle-reason"]) == ({"changed": 0}, True)
    assert (job.signal("go"), job.delete(), asyncio.run(job.asignal("go"))) == (False, True, False)


def test_signals_and_output_need_the_token(app, serve, talk):
    http, job = serve(token="t"), talk.enqueue(["..."])
    assert http.post(f"/api/v1/jobs/{job.id}/signal", json={"name": "go"}).status_code == 401
    assert http.get(f"/api/v1/jobs/{job.id}/output").status_code == 401
    drain(app)
    assert job.info().state == "scheduled"


@every_engine
def test_output_is_streamed_from_any_position_with_its_attempts(app, http, talk):
    job = talk.enqueue(["one\n\nevent: end", b"x", "..."])
    drain(app)
    job.signal("go", None)
    drain(app)
    expected = [
        ("1", "chunk", {"attempt": 1, "value": "one\n\nevent: end"}),
        ("2", "chunk", {"attempt": 1, "value": "eA=="}),
        ("3", "chunk", {"attempt": 2, "value": None}),
        (None, "end", {"state": "completed", "error": None}),
    ]
    path = f"/api/v1/jobs/{job.id}/output"
    assert events_in(http.get(path).text) == expected
    assert events_in(http.get(f"{path}?after=1").text) == expected[1:]
    assert events_in(http.get(f"{path}?after=1", headers={"last-event-id": "2"}).text) == expected[2:]
    assert events_in(http.get(f"{path}?after=99").text) == expected[3:]


def test_bad_requests_for_output_are_refused(http, talk):
    path = f"/api/v1/jobs/{talk.enqueue([]).id}/output"
    assert http.get("/api/v1/jobs/nobody/output").status_code == 404
    assert http.get(f"{path}?after=-1").status_code == 400
    assert http.get(path, headers={"last-event-id": "x"}).status_code == 400
    assert (http.head(path).status_code, events_in(http.get(f"{path}?timeout=0").text)) == (200, [])


def test_a_silent_stream_is_kept_alive_until_its_reader_leaves(app, http, client, talk, monkeypatch):
    looks, look = [], Output._look
    monkeypatch.setattr(Output, "_look", lambda self: looks.append(time.monotonic()) or look(self))
    monkeypatch.setattr(streaming, "KEEP_ALIVE", 0.01)
    with http.stream("GET", f"/api/v1/jobs/{talk.enqueue([]).id}/output") as stream:
        assert list(islice(filter(None, stream.iter_lines()), 3)) == [": listening"] * 3
    job = client.enqueue("talk", ["a", "..."])
    drain(app)
    assert next(job.output()) == "a"  # Dropping the iterator closes its stream.
    eventually(lambda: time.monotonic() - looks[-1] > 0.5)


@every_engine
def test_the_client_follows_a_running_job(app, client, talk):
    job = client.enqueue("talk", ["a", "...", None])

    async def rest():
        async with client:
            return [chunk async for chunk in job.aoutput(after=1, timeout=15)]

    output = job.output(timeout=15)
    with app.worker():
        assert (next(output), output.position, output.attempt) == ("a", 1, 1)
        eventually(lambda: job.info().waiting_for)
        job.signal("go", "b")
        assert (list(output), output.position, output.attempt) == (["b", None], 3, 2)
    assert asyncio.run(rest()) == ["b", None]


def test_the_client_reads_many_chunks_and_large_ones_in_either_form(app, client):
    chunks = [*range(3000), "é\u2028" * 150_000]
    app.task(name="loud")(lambda: [treadle.current_job().emit(chunk) for chunk in chunks])
    job = client.enqueue("loud")
    drain(app)
    output = job.output(timeout=15)

    async def rest():
        async with client:
            return [chunk async for chunk in output]

    assert list(job.output(timeout=15)) == [next(output), *asyncio.run(rest())] == chunks


def test_silence_times_out_and_the_client_can_go_on(app, client, talk):
    job = client.enqueue("talk", ["a", "..."])
    output = job.output(timeout=0.05)
    with pytest.raises(treadle.ResultTimeout, match="emitted nothing"):
        next(output)
    drain(app)
    assert next(output) == "a"
    time.sleep(0.2)  # The server closes the silent stream meanwhile.
    job.signal("go", "b")
    drain(app)
    assert list(output) == ["b"]


def test_the_client_says_when_the_job_is_deleted(app, client, talk):
    job = client.enqueue("talk", ["a", "..."])
    drain(app)
    output = job.output(timeout=15)
    assert next(output) == "a"
    job.delete()
    for reader in (output, job.output()):
        with pytest.raises(treadle.JobNotFound):
            next(reader)


def test_the_client_says_when_the_server_cannot_read_a_chunk(app, client, talk, monkeypatch):
    def unreadable(self):
        raise treadle.UnreadableValue("Its class is gone.")

    job = client.enqueue("talk", ["a"])
    drain(app)
    monkeypatch.setattr(Output, "_take", unreadable)
    with pytest.raises(treadle.UnreadableValue, match="class is gone"):
        next(job.output())


def test_a_stream_lets_its_server_stop_and_the_client_resumes_on_the_next(app, talk):
    def server_on(port):
        return Server(FullSite(app, Access(app, bound_to="127.0.0.1")), "127.0.0.1", port)

    job, servers = talk.enqueue(["a", "b", "..."]), [server_on(0)]
    drain(app)
    servers[0].start()
    restart = threading.Timer(0.3, lambda: servers.append(server_on(servers[0].port)) or servers[1].start())
    try:
        with Client(servers[0].url) as client:
            remote = client.job(job.id)
            output = remote.output(timeout=15)
            assert [next(output), next(output)] == ["a", "b"]
            began = time.monotonic()
            servers[0].stop()
            assert time.monotonic() - began < 3
            with pytest.raises(treadle.StoreUnavailable):
                next(remote.output())
            job.signal("go", "c")
            drain(app)
            restart.start()
            assert list(output) == ["c"]
    finally:
        if restart.is_alive():
            restart.join()
        for server in servers:
            server.stop()
