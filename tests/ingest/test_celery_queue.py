"""The bridge from a Celery queue, with real Celery as the producer."""

import asyncio
import base64
import json
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from uuid import UUID

import celery
import pytest
import redis
import trustme

import treadle
from benchmarks.chaos.processes import Server
from benchmarks.harness import free_port, redis_server, running
from tests.ingest.celery_rig import celery_app
from tests.support import advance, eventually
from treadle.ingest import sources

in_memory = pytest.mark.parametrize("url", ["memory"], indirect=True)


class Broker:
    """One test's share of a Redis, with a Celery producer on it."""

    def __init__(self, url, prefix="", **options):
        self.url, self.prefix, self.key = url, prefix, f"{prefix}celery"
        self.celery = celery_app(url, prefix, **options)
        self.redis = redis.Redis.from_url(url)

    def close(self):
        self.celery.close()
        self.redis.close()

    def send(self, task, *args, **options):
        return self.celery.send_task(task, args, **options).id

    def message(self, task, *args, **options):
        """Return the message that Celery makes for a call, and leave it out of the queue."""
        self.send(task, *args, queue="scratch", **options)
        return self.redis.rpop(f"{self.prefix}scratch")

    def send_copies(self, numbers, **options):
        """Send a call of `keep` for each number, far faster than Celery does."""
        message = json.loads(self.message("keep", **options))
        copies = [with_body(message, json.dumps([[n], {}, {}]).encode(), id=f"id-{n}") for n in numbers]
        self.redis.lpush(self.key, *copies)

    def bridge(self, app, queue="celery", into=None, **options):
        @app.stream(name="bridge", into=into, backoff=treadle.constant(0.02))
        def bridge(cursor):
            return sources.celery_queue(self.url, queue, cursor, global_keyprefix=self.prefix, **options)

        return bridge

    def is_empty(self):
        return not self.redis.keys(f"{self.key}*") and not self.redis.exists(f"{{{self.key}}}:moving")

    def drain_into(self, app):
        """Run a worker until every message is a job, and every job of a known task that is due has ended."""

        def is_idle():
            jobs = app.jobs(["pending", "processing"], limit=10)
            return all(job.task == "bridge" or job.task not in app.registry.tasks for job in jobs)

        with app.worker(concurrency=1):
            eventually(lambda: self.is_empty() and is_idle())


def with_body(message, body, **headers):
    changes = {"body": base64.b64encode(body).decode(), "headers": message["headers"] | headers}
    return json.dumps(message | changes).encode()


def failures(app):
    return app.jobs("failed", task="bridge.malformed", order="asc").items


@pytest.fixture
def broker(redis_url, namespace):
    with closing(Broker(redis_url, f"{namespace}/")) as broker:
        yield broker


@pytest.fixture
def got():
    return []


@pytest.fixture
def keep(app, got):
    @app.task(name="keep", aliases=["old.keep"])
    def keep(value=None, **named):
        got.append(value)
        return named or value

    return keep


@in_memory
@pytest.mark.parametrize("protocol", [1, 2])
def test_a_message_keeps_its_id_values_times_and_headers(app, broker, keep, protocol):
    broker.celery.conf.task_protocol = protocol
    when = datetime.now(UTC) + timedelta(hours=1)
    values = [when, datetime(2030, 1, 2), date(2030, 1, 2), time(3, 4), Decimal("1.10"), UUID(int=7)]
    values += [b"text", b"\xff", 2**70, math.inf, {"__type__": "only half"}, "é"]
    headers = {"request_id": UUID(int=1), "tries": 3, "flags": {"a": True}, "absent": None, "chain": "north"}
    typed = broker.send("keep", values, headers=headers)
    named = broker.send("keep", kwargs={"self": 1, "task": 2})
    later = broker.send("keep", eta=when)
    compressed = [broker.send("keep", kind, compression=kind) for kind in ("gzip", "bzip2", "lzma")]
    broker.bridge(app)
    broker.drain_into(app)

    assert repr(app.job(typed).result(0)) == repr(values)
    expected = {"request_id": str(UUID(int=1)), "tries": "3", "flags": '{"a": true}', "chain": "north"}
    assert app.job(typed).info().headers == expected
    assert app.job(named).result(0) == {"self": 1, "task": 2}
    assert (app.job(later).info().state, app.job(later).info().scheduled_for) == ("scheduled", when)
    assert [app.job(each).result(0) for each in compressed] == ["gzip", "bzip2", "lzma"]


def test_an_expired_message_never_runs(app, broker, keep, got):
    now = datetime.now(UTC)
    broker.send_copies(range(600), expires=now - timedelta(seconds=1))
    broker.send("keep", "due too late", eta=now + timedelta(hours=2), expires=now + timedelta(hours=1))
    broker.send("keep", "in time", expires=3600)
    broker.bridge(app)
    with app.worker():
        eventually(lambda: app.jobs(["cancelled", "completed"], limit=0).total == 602)
    assert got == ["in time"]
    assert "expired" in app.job("id-0").info().error


@in_memory
def test_a_job_expires_when_its_message_would_have(app, broker):
    now = datetime.now(UTC)
    ids = [
        broker.send("elsewhere", eta=now + timedelta(minutes=minutes), expires=now + timedelta(hours=1))
        for minutes in (-30, 30)
    ]
    broker.bridge(app)
    broker.drain_into(app)
    advance(app, 3500)
    broker.drain_into(app)
    assert not any(app.job(each).info().state.finished for each in ids)
    advance(app, 101)
    with app.worker():
        eventually(lambda: all(app.job(each).info().state == "cancelled" for each in ids))


@in_memory
def test_a_time_limit_becomes_a_timeout(app, broker):
    @app.task(name="slow", retries=0)
    async def slow():
        await asyncio.Event().wait()

    job_id = broker.send("slow", soft_time_limit=0.01, time_limit=600)
    broker.bridge(app)
    broker.drain_into(app)
    assert app.job(job_id).info().error.startswith("JobTimedOut")


@in_memory
@pytest.mark.parametrize("options", [{}, {"sep": ":", "priority_steps": list(range(10))}])
def test_priorities_keep_their_order(app, redis_url, namespace, keep, got, options):
    with closing(Broker(redis_url, namespace, **options)) as broker:
        for value, priority in [("last", 9), ("third", 4), ("first", None), ("second", 0), ("fourth", 7)]:
            broker.send("keep", value, priority=priority)
        broker.bridge(app, **({"sep": ":"} if options else {}))
        with app.worker(concurrency=1):
            eventually(lambda: len(got) == 5)
            broker.send("keep", "late", priority=5)
            eventually(lambda: len(got) == 6)
    assert got == ["first", "second", "third", "fourth", "last", "late"]
    assert [job.priority for job in app.jobs(task="keep", order="asc")] == [0, 0, -4, -7, -9, -5]


@in_memory
def test_tasks_are_found_by_name_and_unknown_ones_wait(app, broker, keep):
    @dataclass
    class Line:
        day: date

    @app.task(name="typed", queue="lines", priority=5)
    def typed(line: Line) -> int:
        return line.day.year

    ids = broker.send("old.keep", 1), broker.send("typed", {"day": "2030-01-02"}), broker.send("unported", 2)
    broker.bridge(app)
    broker.drain_into(app)
    renamed, converted, unknown = (app.job(each).info() for each in ids)
    assert (renamed.task, renamed.result) == ("keep", 1)
    assert (converted.queue, converted.priority, converted.result) == ("lines", 5, 2030)
    assert unknown.state == "pending" and app.queues()[0].unserved["unported"] == 1

    app.task(name="ported", aliases=["unported"])(lambda number: number + 1)
    broker.drain_into(app)
    assert app.job(unknown.id).result(0) == 3


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@in_memory
def test_what_cannot_be_carried_over_fails_with_its_message_and_cause(app, broker, keep, got, tmp_path):
    def signature(*args):
        return broker.celery.signature("keep", args, queue="scratch")

    def first_of(workflow):
        workflow.apply_async()
        return broker.redis.rpop(f"{broker.prefix}scratch")

    app.task(name="one")(lambda only: None)
    plain = json.loads(broker.message("keep"))
    typed = b'[[{"__type__": "%s", "__value__": "x"}], {}, {}]'
    cases = [
        ("pickle", broker.message("keep", Bomb(str(tmp_path / "unpickled")), serializer="pickle")),
        ("application/x-yaml", broker.message("keep", serializer="yaml")),
        ("chain", first_of(celery.chain(signature(1), signature(), app=broker.celery))),
        ("chord", broker.message("keep", chord=signature())),
        ("link callback", broker.message("keep", link=signature())),
        ("link_error", broker.message("keep", link_error=signature())),
        ("Celery's own", broker.message("celery.chord_unlock")),
        ("Treadle's own", broker.message("treadle.gather")),
        ("Wrong arguments for one", broker.message("one", 1, 2)),
        ("control characters", broker.message("a\tb")),
        ("control characters", broker.message("keep", task_id="a\nb")),
        ("control characters", broker.message("\ud800")),
        ("pickle", broker.message("\ud800", serializer="pickle")),
        ("2200", broker.message("keep", eta=datetime(9000, 1, 1, tzinfo=UTC))),
        ("'money'", with_body(plain, typed % b"money", id="1")),
        ("corrupt", with_body(plain, typed % b"decimal", id="2")),
        ("corrupt", with_body(plain, b"[[1], {}", id="3")),
        ("corrupt", with_body(plain, b"[1, 2, 3]", id="4")),
        ("corrupt", with_body(plain, b"[" * 100_000, id="5")),
        ("deep", with_body(plain, b"[[%s], {}, {}]" % (b"[" * 200 + b"]" * 200), id="6")),
        ("corrupt", with_body(plain, b"[[], {}, {}]", id="7", eta="soon")),
        ("corrupt", with_body(plain, b"junk", id="8", compression="application/x-lzma")),
        ("brotli", with_body(plain, b"junk", id="9", compression="application/x-brotli")),
        ("64 MiB", with_body(plain, zlib.compress(bytes(65 << 20), 1), compression="application/x-gzip")),
        *(("corrupt", junk) for junk in (b"", b"\xff", b"[]", b"{}", pickle.dumps(1))),
    ]
    broker.celery = celery_app(broker.url, broker.prefix)
    broker.celery.conf.task_protocol = 1
    cases.append(("chain", first_of(celery.chain(signature(1), signature(), app=broker.celery))))
    broker.redis.lpush(broker.key, *(message for _, message in cases))
    broker.send("keep", "sound")
    broker.bridge(app)
    broker.drain_into(app)

    assert got == ["sound"] and not (tmp_path / "unpickled").exists()
    for (cause, message), job in zip(cases, failures(app), strict=True):
        assert job.args[0] == message and cause in job.error
    with pytest.raises(treadle.JobFailed, match="message for keep is a pickle"):
        app.job(json.loads(cases[0][1])["headers"]["id"]).result(0)


def test_one_id_makes_one_job_unless_the_calls_differ(app, broker):
    app.on_enqueue(lambda job: job.headers.update(stamp=os.urandom(4).hex()))
    broker.bridge(app)
    for values in (["a", "a", "b"], ["a", "c"]):  # Ids clash within one write, and then with a stored job.
        for value in values:
            broker.send("elsewhere", value, task_id="shared")
        broker.drain_into(app)
    jobs = app.jobs(task="elsewhere", order="asc")
    assert [(job.args[0], job.id == "shared") for job in jobs] == [("a", True), ("b", False), ("c", False)]

    app.job("shared").cancel()
    broker.send("elsewhere", "a", task_id="shared", retries=1)
    broker.drain_into(app)
    assert app.job("shared").info().state == "pending"


@in_memory
def test_jobs_pass_through_enqueue_hooks(app, broker, keep, got):
    @app.on_enqueue
    def check(job):
        if job.args == ("refused",):
            raise treadle.JobRefused("no")
        job.headers["seen"] = f"{job.id} {job.headers.get('tenant')}"

    broker.send("keep", "refused")
    broker.send("keep", "allowed", task_id="x", headers={"tenant": "7"})
    broker.bridge(app)
    broker.drain_into(app)
    assert got == ["allowed"] and app.job("x").info().headers == {"tenant": "7", "seen": "x 7"}


@in_memory
def test_beside_a_celery_worker(app, broker, keep, got):
    """The worker retries one call into another queue, shares a queue with the bridge, and puts a message back."""

    def ran_on_celery():
        return [int(value) for value in broker.redis.lrange(f"{broker.prefix}ran", 0, -1)]

    held = broker.send("keep", "held", countdown=3600, compression="gzip", headers={"tenant": "7"})
    retried = broker.send("keep", "retried")
    command = [sys.executable, "-m", "celery", "-A", "tests.ingest.celery_rig:worker_app", "worker"]
    command += ["--pool", "solo", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    with running(
        command, env=os.environ | {"TEST_BROKER": broker.url, "TEST_PREFIX": broker.prefix}
    ) as worker:
        eventually(lambda: broker.redis.exists(f"{broker.prefix}moved"), 60)
        broker.bridge(app)
        app.stream(name="moved")(
            lambda cursor: sources.celery_queue(broker.url, "moved", cursor, global_keyprefix=broker.prefix)
        )
        with app.worker():
            eventually(lambda: got == ["again"])
            sent = 0
            while not (ran_on_celery() and got[1:]):
                broker.send_copies(range(sent, sent := sent + 300))
                eventually(lambda sent=sent: len(ran_on_celery()) + len(got[1:]) >= sent, 60)
            worker.terminate()
            worker.wait(60)
            eventually(lambda: app.jobs("scheduled").total)
    assert sorted(ran_on_celery() + got[1:]) == list(range(sent))
    assert app.job(retried).result(0) == "again"
    assert (app.job(held).info().args, app.job(held).info().headers) == (("held",), {"tenant": "7"})


BRIDGE = """
import os, signal, sys, treadle
from treadle.ingest import sources
url, namespace, broker, prefix, moment = sys.argv[1:]
app = treadle.App(url, namespace=namespace)

def die_once(condition):
    while not condition():
        pass
    os.kill(os.getpid(), signal.SIGKILL)

@app.stream(name="bridge")
def bridge(cursor):
    before = bridge.info().jobs
    for count, item in enumerate(sources.celery_queue(broker, "celery", cursor, global_keyprefix=prefix)):
        if moment == "taken" and count == 1:
            die_once(lambda: True)
        if moment == "half stored" and count == 250:
            die_once(lambda: bridge.info().jobs == before + 249)
        yield item
        if moment == "stored" and getattr(item, "wait", False):
            die_once(lambda: True)

app.worker(lease=0.3).run()
"""


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_kills_lose_and_repeat_nothing(app, url, namespace, broker):
    broker.send_copies(range(1200))
    for moment, stored in [("taken", 0), ("half stored", 249), ("stored", 500)]:
        with running(
            [sys.executable, "-c", BRIDGE, url, namespace, broker.url, broker.prefix, moment]
        ) as bridge:
            assert bridge.wait(60) == -signal.SIGKILL
        assert app.jobs(task="keep", limit=0).total == stored
        app.cancel_jobs(
            "pending", task="keep"
        )  # A finished job's id is free, so ids alone cannot stop a repeat.
    broker.bridge(app)
    broker.drain_into(app)
    jobs = app.jobs(task="keep", limit=5000, order="asc")
    assert [(job.id, job.args) for job in jobs] == [(f"id-{n}", (n,)) for n in range(1200)]


@in_memory
def test_an_outage_loses_nothing_and_shows_no_password(app, keep, got, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "treadle")
    server = Server(tmp_path, "requirepass SECRET", "appendonly yes", "appendfsync always").start()
    try:
        with closing(Broker(server.url.replace("//", "//:SECRET@"))) as broker:

            @app.on_enqueue
            def kill_the_broker_with_messages_in_hand(job):
                if job.id == "id-0":
                    server.kill()

            broker.send_copies(range(700))
            broker.bridge(app)
            with app.worker(concurrency=1):
                eventually(lambda: "reconnects" in caplog.text, 60)
                shown = f"{app.job('stream:bridge').info()}{app.streams()}"
                server.start()
                eventually(lambda: len(got) >= 700 and broker.is_empty())
    finally:
        server.kill()
    assert got == list(range(700)) and "SECRET" not in shown + caplog.text


@in_memory
def test_a_full_broker_is_drained(app, keep, got):
    with redis_server() as url, closing(Broker(url)) as broker:
        broker.send_copies(range(10))
        broker.redis.config_set("maxmemory", 1)
        broker.bridge(app)
        broker.drain_into(app)
    assert got == list(range(10))


@pytest.mark.parametrize(
    "login",
    [
        "redis://:SEC/RET@",
        "redis://127.0.0.1:{port}/SECRET@",
        "redis://127.0.0.1:{port}#SECRET@",
        "amqp://a:SECRET@",
    ],
)
def test_a_bad_url_is_refused_without_its_password(login):
    port = free_port()
    with pytest.raises(treadle.InvalidOption, match="valid Redis address") as caught:
        next(sources.celery_queue(f"{login.format(port=port)}127.0.0.1:{port}", "celery", None))
    assert "SEC" not in str(caught.value) and caught.value.__context__ is None


def test_a_tls_url_as_celery_spells_it(tmp_path):
    authority, port, pem = trustme.CA(), free_port(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    flags = f"--tls-port {port} --tls-cert-file {pem} --tls-key-file {pem} --tls-auth-clients no"
    with redis_server(*flags.split()) as url, closing(Broker(url)) as broker:
        broker.send("keep", 1)
        secure = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={tmp_path}/ca.pem"
        _, call = islice(sources.celery_queue(secure, "celery", None), 2)
    assert (call.task, call.args) == ("keep", [1])


def test_a_client_serves_in_place_of_a_url(broker):
    broker.send("keep", 1)
    _, call = islice(sources.celery_queue(broker.redis, "celery", None, global_keyprefix=broker.prefix), 2)
    assert (call.task, call.args) == ("keep", [1])
    with pytest.raises(treadle.InvalidOption, match="decode_responses"):
        next(sources.celery_queue(redis.Redis.from_url(broker.url, decode_responses=True), "celery", None))


def test_the_bridge_imports_neither_celery_nor_kombu():
    code = "import sys, treadle.ingest.sources, treadle.ingest.redis_lists; print(*sys.modules)"
    assert not {"celery", "kombu"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
