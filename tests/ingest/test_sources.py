"""The ready-made sources, against real servers, and a stream whose workers are killed."""

import json
import logging
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import redis

import treadle
from benchmarks.harness import running
from tests.support import drain, eventually
from treadle.ingest import sources

AT_ONCE = treadle.constant(0)


@pytest.fixture
def got():
    return []


@pytest.fixture
def keep(app, got):
    return app.task(name="keep")(lambda item: got.append(item))


@pytest.fixture
def serve():
    """Answers each request with the next (status, body, bytes that it falsely promises). Gives the requests too."""
    replies, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers))
            status, body, missing = replies.pop(0)
            self.send_response_only(status)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(body) + missing))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield lambda *given: replies.extend(given) or (f"http://127.0.0.1:{server.server_port}/", requests)
        server.shutdown()


def malformed(app):
    return [job.args[0] for job in app.jobs("failed", order="asc")]


def test_json_lines_resumes_after_a_cut_and_an_error_page(app, keep, got, serve):
    url, requests = serve(
        (200, '\ufeff{"n":1,"s":"a\u2028b"}\r\n\nnot json\n{"n":2}\n{"n":'.encode(), 9),
        (503, b'{"n":99}\n', 0),
        (200, b'[]\n{"n":3}', 0),
    )

    @app.stream(into=keep, backoff=AT_ONCE)
    def feed(cursor):
        return sources.json_lines(f"{url}?after={cursor}", checkpoint=lambda item: item["n"])

    drain(app, concurrency=1)
    assert got == [{"n": 1, "s": "a\u2028b"}, {"n": 2}, {"n": 3}] and malformed(app) == [b"not json", []]
    assert [path for path, _ in requests] == ["/?after=None", "/?after=2", "/?after=2"]


def test_an_overlong_line_fails_alone(app, keep, got, serve):
    url, _ = serve((200, b"1\n" + b"9" * 17 * 2**20 + b"\n2\n", 0))
    app.stream(into=keep, name="feed")(lambda: sources.json_lines(url))
    drain(app, concurrency=1)
    assert got == [1, 2] and malformed(app) == [b"9" * 10_000]


def test_server_sent_events(app, keep, got, serve):
    url, requests = serve(
        (
            200,
            b": hi\n\nid: a\ndata: [1,\ndata: 2]\n\nevent: ping\ndata: 0\n\nid: b\ndata: {\n\nid: c\ndata: 7\n",
            0,
        ),
        (200, b"id: c\ndata: 3\n\n", 0),
        (204, b"", 0),
    )

    @app.stream(into=keep, backoff=AT_ONCE)
    def feed(cursor):
        return sources.server_sent_events(url, cursor, events=["message"])

    drain(app, concurrency=1)
    assert got == [[1, 2], 3] and malformed(app) == ["{"] and feed.info().state == "finished"
    assert [headers["Last-Event-ID"] for _, headers in requests] == [None, "b", "c"]


@pytest.mark.parametrize("url", ["memory"], indirect=True)
@pytest.mark.parametrize(
    "source",
    [
        sources.json_lines,
        lambda url: sources.server_sent_events(url, None),
        lambda url: httpx2.Response(503, request=httpx2.Request("GET", url)).raise_for_status(),
        lambda url: sources.redis_list(url.replace("http", "redis").replace("@", "/@"), "key", None),
    ],
)
def test_no_secret_reaches_a_streams_log_or_its_state(app, keep, serve, caplog, source):
    caplog.set_level(logging.DEBUG)
    url, _ = serve((503, b"", 0))
    url = url.replace("//", "//user:SECRET@") + "?filter='new'&token=SECRET"
    app.stream(into=keep, name="feed", backoff=treadle.constant(600))(lambda: source(url))
    with app.worker():
        job = eventually(lambda: app.jobs(task="feed").items and app.job("stream:feed"))
        eventually(lambda: "reconnecting" in str(job.info().progress) and "reconnects" in str(job.logs()))
        assert "SECRET" not in f"{job.info()}{job.logs()}{caplog.text}"


@pytest.mark.parametrize("url", ["memory"], indirect=True)
def test_a_source_that_fails_for_good_shows_no_secret(app, keep, caplog):
    caplog.set_level(logging.DEBUG)
    refused = httpx2.Response(401, request=httpx2.Request("GET", "http://127.0.0.1/feed?token=SECRET"))

    @app.stream(into=keep, name="feed")
    def feed():
        try:
            yield refused.raise_for_status()
        except httpx2.HTTPStatusError as error:
            raise treadle.Fail(f"No access to {error.request.url}") from error

    drain(app)
    job = app.job("stream:feed")
    assert job.info().state == "failed" and "No access to http://127.0.0.1/feed?***" in job.info().error
    assert "SECRET" not in f"{job.info()}{job.logs()}{caplog.text}"


def test_a_redis_list(app, keep, got, redis_url, namespace):
    app.stream(into=keep, name="feed")(lambda cursor: sources.redis_list(redis_url, namespace, cursor))
    with redis.Redis.from_url(redis_url) as server, app.worker(concurrency=1):
        server.rpush(namespace, *range(700), b"\xff")
        eventually(lambda: malformed(app) == [b"\xff"] and len(got) == 700)
        server.rpush(namespace, json.dumps({"late": True}))
        eventually(lambda: got == [*range(700), {"late": True}])
        eventually(lambda: not server.exists(namespace, f"{{{namespace}}}:moving"))


MOVER = """
import sys, treadle
from treadle.ingest.sources import redis_list
url, namespace, redis_url = sys.argv[1:]
app = treadle.App(url, namespace=namespace)
app.stream(into=app.task_named("keep"), name="feed")(lambda cursor: redis_list(redis_url, namespace, cursor))
app.worker(lease=0.3).run()
"""


@pytest.mark.parametrize("url", ["sqlite", "redis"], indirect=True)
def test_killed_workers_lose_and_repeat_nothing(app, url, namespace, redis_url):
    def stored():
        return app.jobs(task="keep", limit=0).total

    with redis.Redis.from_url(redis_url) as server:
        for start in range(0, 12_000, 3000):
            server.rpush(namespace, *range(start, start + 3000))
            with running([sys.executable, "-c", MOVER, url, namespace, redis_url]):
                eventually(lambda start=start: stored() > start, 60)
        with running([sys.executable, "-c", MOVER, url, namespace, redis_url]):
            eventually(lambda: not server.exists(namespace, f"{{{namespace}}}:moving"), 60)
    assert sorted(job.args[0] for job in app.jobs(task="keep", limit=20_000)) == list(range(12_000))
