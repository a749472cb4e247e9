"""What is particular to Redis: its format mark, and keys that do not pile up."""

import pytest
import redis

import treadle
from tests.support import advance, drain
from treadle.engines.protocol import FORMAT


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
