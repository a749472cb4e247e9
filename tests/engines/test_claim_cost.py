"""What a claim costs the store when limited jobs are spread widely, counted in steps and not in time."""

import uuid
from contextlib import closing

import apsw
import pytest
import redis

import treadle
from benchmarks.harness import redis_server
from tests.support import drain
from treadle.engines.ops import run
from treadle.engines.records import MICRO, Demand, Exchange, Gate, Quota, Report


@pytest.fixture(params=["sqlite", "redis"])
def metered(request, tmp_path, monkeypatch):
    """A store's URL, and a function that counts its work so far: SQLite's instructions, or Redis's commands."""
    if request.param == "redis":
        with redis_server() as url, redis.Redis.from_url(url) as server:
            yield url, lambda: server.info("stats")["total_commands_processed"]
        return
    steps = []

    def meter(connection):
        connection.set_progress_handler(lambda: steps.append(None) or False, 100)

    monkeypatch.setattr(apsw, "connection_hooks", [*apsw.connection_hooks, meter])
    yield f"sqlite:///{tmp_path}/treadle.db?sync=normal", lambda: len(steps)


def cost_of_a_claim(metered, *, queues, tasks):
    """The work of one claim, when each of these queues holds a job of each of these limited tasks."""
    url, work_so_far = metered
    app = treadle.App(url, namespace=f"test-{uuid.uuid4().hex[:12]}")
    gates = {f"task{number}": Gate(limit=Quota(f"task{number}", running=5)) for number in range(tasks)}
    app.task_named("any").enqueue_many(
        app.task_named(name).using(queue=f"tenant{number}").prepare()
        for name in gates
        for number in range(queues)
    )
    request = Exchange("worker", 1, 60 * MICRO, Demand(16, 16, list(gates), gates), [], "{}")
    before = work_so_far()
    reply = run(app.client.engine.exchange(request, Report()))
    cost = work_so_far() - before
    app.close()
    assert len(reply.claims.keys) == min(16, 5 * tasks)
    return cost


def test_a_claim_costs_no_more_when_a_limited_task_has_more_queues(metered):
    few, many = (cost_of_a_claim(metered, queues=count, tasks=1) for count in (250, 2000))
    assert 0 < many < 1.5 * few


def test_a_claim_costs_no_more_for_each_limited_task_when_there_are_more(metered):
    few, many = (cost_of_a_claim(metered, queues=1, tasks=count) / count for count in (250, 1000))
    assert 0 < many < 1.5 * few


def test_plain_jobs_on_redis_are_run_without_a_look_at_the_details_of_others():
    with redis_server() as url, redis.Redis.from_url(url) as server, closing(treadle.App(url)) as app:
        echo = app.task(name="echo")(lambda: None)
        echo.using(delay=3600).enqueue()
        echo.enqueue()
        app.task_named("other").using(delay=3600).enqueue()
        with server.monitor() as monitor:
            drain(app)
            server.echo("end")
            commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    assert any(each.startswith("HSET {treadle}:results") for each in commands)
    assert not any(each.startswith("HMGET {treadle}:details") for each in commands)
