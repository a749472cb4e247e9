"""What is particular to Redis: its format mark, and keys that do not pile up."""

import threading

import hiredis
import pytest
import redis

import treadle
from benchmarks.harness import redis_server
from tests.support import advance, drain, eventually
from treadle import moving
from treadle.client.actions import change_jobs
from treadle.engines.ops import run
from treadle.engines.records import MICRO, Demand, Exchange, Query, Report
from treadle.engines.redis.node import Node
from treadle.engines.redis.packing import pack
from treadle.engines.redis.scripts import FORMAT


@pytest.fixture
def url(redis_url):
    return redis_url


@pytest.fixture
def server(redis_url):
    with redis.Redis.from_url(redis_url) as server:
        yield server


def lasting_keys(server, namespace):
    prefix = f"{{{namespace}}}:"
    return {key.decode().removeprefix(prefix) for key in server.keys(f"{prefix}*") if server.ttl(key) == -1}


def test_a_newer_format_is_left_alone(app, server, namespace):
    server.hset(f"{{{namespace}}}:meta", "format", FORMAT + 1)
    with pytest.raises(treadle.StoreError, match="Upgrade"):
        app.task_named("t").enqueue()
    assert server.keys(f"{{{namespace}}}:*") == [f"{{{namespace}}}:meta".encode()]


def test_no_key_outlasts_its_jobs(app, server, namespace):
    @app.task(retries=1, backoff=treadle.constant(0))
    def work(value):
        treadle.current_job().progress(1)
        assert value != "fail"
        return value

    plain = app.task(name="plain")(lambda value: value)
    plain.map(range(50))
    for value in (1, "fail", "x" * 5000):
        for options in ({}, {"priority": 5}, {"delay": 60}, {"queue": "other", "priority": -1, "delay": 60}):
            task = work.using(**options)
            task.enqueue(value)
            task.enqueue(value).cancel()
            task.enqueue(value).delete()
            replayed = task.enqueue(value)
            assert replayed.cancel() and replayed.retry()
            task.using(id="kept").enqueue(value)
            task.using(id="replaced", on_conflict="replace").enqueue(value)
    app.task_named("unknown").using(queue="unserved").enqueue().cancel()
    advance(app, 61)
    drain(app)
    assert {"bodies", "results", "details", "aliases"} < lasting_keys(server, namespace)

    assert app.delete_jobs("failed") == 8
    advance(app, 25 * 3600)
    drain(app)
    # Statistics and the workers' own logs are bounded, and outlive the jobs.
    assert {key for key in lasting_keys(server, namespace) if not key.startswith(("ledger", "journal"))} == {
        "meta"
    }
    assert server.hmget(f"{{{namespace}}}:meta", "kept_jobs", "kept_bytes") == [None, None]


@pytest.mark.parametrize("sort", ["created", "priority"])
@pytest.mark.parametrize("descending", [True, False])
def test_a_long_listing_skips_no_job_when_others_come_and_go(app, monkeypatch, sort, descending):
    tasks = [app.task_named(name).using(priority=priority) for name in "ab" for priority in (0, 7, -(2**53))]
    tasks[0].enqueue_many(tasks[number % 6].prepare() for number in range(4500))
    engine, query = app.client.engine, Query(sort=sort, descending=descending)
    expected, _ = run(engine.select(query, 0, 5000))
    script, doomed = engine.run_script, iter(expected)

    def with_a_delete(name, *args, **how):
        reply = yield from script(name, *args, **how)
        if name == "jobs/select":
            yield from change_jobs(app.client, "delete", [next(doomed)])
        return reply

    monkeypatch.setattr(engine, "run_script", with_a_delete)
    assert len(set(expected)) == 4500
    assert run(engine.select(query, 0, 5000))[0] == expected


def test_store_full_means_that_nothing_was_written(monkeypatch):
    with redis_server() as url:
        app, read, lost = treadle.App(url), Node.read, []
        app.task_named("t").enqueue()

        def reply_lost(*args):
            answers = read(*args)
            if not lost:
                lost.append(redis.Redis.from_url(url).config_set("maxmemory", 1))
                raise redis.ConnectionError("lost")
            return answers

        monkeypatch.setattr(Node, "read", reply_lost)
        with pytest.raises(treadle.OutcomeUnknown):
            app.task_named("t").enqueue()


def test_a_small_claim_looks_at_few_of_many_tasks():
    with redis_server() as url, redis.Redis.from_url(url) as server:
        app, names = treadle.App(url), [f"task{number}" for number in range(300)]
        app.task_named("any").enqueue_many(app.task_named(name).prepare() for name in names * 2)
        server.config_resetstat()
        turn = Exchange("w", 1, 60 * MICRO, Demand(2, 2, names), [], "")
        assert len(run(app.client.engine.exchange(turn, Report())).claims.keys) == 2
        assert sum(each["calls"] for each in server.info("commandstats").values()) < 100
        app.close()


@pytest.mark.parametrize("size", [0, 2**16, 2**16 + 1])
def test_a_large_value_is_packed_as_a_small_one_is_and_not_copied(size):
    commands = [
        (b"PING",),
        (b"SET", "ké", value := b"x" * size, b"EX", 300),
        (b"MSET", b"a", value, b"b", value),
    ]
    buffers = list(pack(*commands))
    assert b"".join(buffers) == b"".join(map(hiredis.pack_command, commands))
    assert sum(buffer is value for buffer in buffers) == (3 if size > 2**16 else 0)


def test_many_commands_are_packed_only_as_their_buffers_are_sent():
    commands = [(b"SET", number, b"x" * 10_000) for number in range(100)]
    buffers = list(pack(*commands))
    assert b"".join(buffers) == b"".join(map(hiredis.pack_command, commands))
    assert max(map(len, buffers)) < 80_000
    assert next(iter(pack(*commands, (b"SET", "cannot be packed", None)))) == buffers[0]


def test_a_link_that_is_closed_between_two_buffers_counts_as_broken(redis_url):
    link = treadle.App(redis_url).client.engine.wire.topology.node_for(b"").new_link()

    def buffers():
        yield from pack((b"PING",))
        link.close()
        yield from pack((b"PING",))

    with pytest.raises(redis.ConnectionError, match="was closed"):
        link.write(buffers())


@pytest.mark.parametrize("value", [None, 0, "a b", b"\x00 \xff", "x" * 600])
def test_a_waiter_gets_the_result_from_its_own_database(redis_url, namespace, tmp_path, value):
    """A copy of a store has jobs with the same keys, and a server's databases share their channels."""
    original, copy = (treadle.App(redis_url[:-1] + db, namespace=namespace) for db in "12")
    job_id = original.task_named("t").enqueue().id
    moving.export_to(original, tmp_path / "all.jsonl")
    moving.import_from(copy, tmp_path / "all.jsonl")
    results = {}

    def wait(app):
        results[app] = app.job(job_id).result(10)

    waiters = [threading.Thread(target=wait, args=[app]) for app in (original, copy)]
    for waiter in waiters:
        waiter.start()
    for db in "12":  # Each waiter must have watched its job and subscribed.
        with redis.Redis.from_url(redis_url[:-1] + db) as server:
            eventually(lambda: server.exists(f"{{{namespace}}}:details"))
            eventually(lambda: server.pubsub_numsub(f"{{{namespace}}}:finished")[0][1] == 2)
    copy.task(name="t")(lambda: "the copy's")
    drain(copy)
    waiters[1].join()
    original.task(name="t")(lambda: value)
    drain(original)
    waiters[0].join()
    assert results == {original: value, copy: "the copy's"}
    original.close(), copy.close()
