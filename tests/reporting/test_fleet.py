"""Workers' reports, commands and groups, on every engine."""

import asyncio
import os
import sys
import threading

import pytest

import treadle
from benchmarks import harness
from tests.support import advance, drain, eventually
from treadle.engines import ops

QUICK = {"report_interval": 0.05}


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def test_a_worker_reports_itself_and_its_jobs(app, gate):
    @app.task(name="hold", queue="slow")
    def hold():
        treadle.current_job().progress(1, 4, "first")
        gate.wait()

    with app.worker(["slow"], concurrency=3, **QUICK) as worker:
        (info,) = app.workers()
        assert (info.id, info.name, info.status, info.pid) == (worker.id, "slow", "running", os.getpid())
        assert (info.queues, info.concurrency, info.registered) == (["slow"], 3, False)
        assert info.memory > 2**20
        job = hold.enqueue()
        (running,) = eventually(lambda: [each for each in app.workers()[0].jobs if each.progress])
        assert (running.id, running.task, running.progress) == (
            job.id,
            "hold",
            treadle.Progress(1, 4, "first"),
        )
        gate.set()
        eventually(lambda: app.workers()[0].completed == 1)
        (info,) = asyncio.run(app.aworkers())
        assert max(sample.rate for sample in info.history) > 0
        assert info.uptime > 0 and info.busy == 0
    assert app.workers() == []


@pytest.mark.parametrize("interval", [0, None])
def test_reports_can_be_turned_off(app, interval):
    with app.worker(report_interval=interval):
        assert app.task(name="one")(lambda: 1).enqueue().result(15) == 1
        assert app.workers() == []


def test_a_registered_worker_stays_until_it_is_unregistered(app):
    task = app.task(name="task")(lambda: None)
    for _ in range(2):
        task.enqueue()
        drain(app, id="miner-1")
    advance(app, 10**7)
    (info,) = app.workers()
    assert (info.id, info.status, info.completed, info.stopped_at) == (
        "miner-1",
        "stopped",
        1,
        info.reported_at,
    )
    assert len(ops.run(app.client.engine.maps.read("workers"))[1]) == 1
    with pytest.raises(treadle.WrongStatus, match="stopped"):
        app.fleet.stop("miner-1")
    with app.worker(id="miner-1"), pytest.raises(treadle.WrongStatus, match="Stop it before"):
        app.fleet.unregister("miner-1")
    app.fleet.unregister("miner-1")
    assert app.workers() == []
    with pytest.raises(treadle.WorkerNotFound):
        app.fleet.unregister("miner-1")


def test_a_silent_worker_reads_as_dead_and_ages_out_unless_registered(app):
    with app.worker(report_interval=100), app.worker(report_interval=100, id="kept"):
        advance(app, 120)
        assert [each.status for each in app.workers()] == ["dead", "dead"]
        advance(app, 100)
        assert [(each.id, each.status) for each in app.workers()] == [("kept", "dead")]


def test_a_stop_reaches_one_worker_and_not_its_next_run(app):
    with app.worker(id="a", **QUICK), app.worker(id="b", **QUICK):
        assert app.fleet.stop("a") == ["a"]
        eventually(lambda: [each.status for each in app.workers()] == ["stopped", "running"])
        with app.worker(id="a", **QUICK):
            eventually(lambda: len(app.fleet.worker("a").history) > 2)
            assert app.fleet.worker("a").status == "running"


def test_workers_that_were_given_one_id_are_told_apart(app, caplog):
    def concurrencies():
        return {each.id: each.concurrency for each in app.workers() if each.status.live}

    with app.worker(id="a", concurrency=1, **QUICK) as first:
        eventually(app.workers)
        with app.worker(id="a", concurrency=2, **QUICK):
            earlier = f"a@{first.id}"
            eventually(lambda: concurrencies() == {earlier: 1, "a": 2})
            assert f"now listed as {earlier}" in caplog.text
            eventually(lambda: any(earlier in line.message for line in app.fleet.logs(earlier)))
            assert app.fleet.scale(earlier, concurrency=3) == [earlier]
            assert app.fleet.scale(first.id, concurrency=4) == [earlier]
            eventually(lambda: concurrencies() == {earlier: 4, "a": 2})
            assert app.fleet.stop("a") == ["a"]
            eventually(lambda: concurrencies() == {"a": 4})
            assert (app.fleet.worker(earlier).status, first.stopping) == ("running", False)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_killed_workers_id_passes_straight_to_its_next_run(app, url):
    source = (
        f"import treadle; app = treadle.App({url!r}, namespace={app.namespace!r}); "
        "app.worker(id='a', lease=1000).run()"
    )
    with harness.running([sys.executable, "-c", source]) as killed:
        eventually(app.workers, 60)
        killed.kill()
        killed.wait()
    with app.worker(id="a", **QUICK):
        eventually(lambda: [(each.id, each.pid) for each in app.workers()] == [("a", os.getpid())])


def test_a_group_is_scaled_by_name_while_it_runs(app):
    turns = threading.Semaphore(0)
    hold = app.task(name="hold", queue="pages")(lambda n: turns.acquire(timeout=30))
    app.group("parsers", ["pages"], concurrency=1)

    def load():
        return [(each.busy, each.completed) for each in app.workers() if each.group]

    with app.worker(group="parsers", **QUICK) as worker, app.worker(["other"], **QUICK):
        hold.map(range(5))
        eventually(lambda: load() == [(1, 0)])
        assert app.fleet.scale(group="parsers", concurrency=3) == [worker.id]
        eventually(lambda: load() == [(3, 0)])
        app.fleet.scale(group="parsers", concurrency=1)
        eventually(lambda: [each.concurrency for each in app.workers()] == [1, 16])
        turns.release(2)
        eventually(lambda: load() == [(1, 2)])
        turns.release(3)
        eventually(lambda: load() == [(0, 5)])


def test_one_worker_of_a_failover_group_works_and_a_standby_takes_over(app):
    task = app.task(name="task")(lambda n: None)
    app.group("feed", mode="failover")

    def workers_used():
        jobs = task.map(range(200))
        for job in jobs:
            job.result(15)
        return {job.info().worker for job in jobs}

    with (
        app.worker(group="feed", lease=2, **QUICK) as first,
        app.worker(group="feed", lease=2, **QUICK) as second,
    ):
        assert [each.status for each in app.workers()] == ["running", "standby"]
        assert workers_used() == {first.id}
        first.stop()
        eventually(lambda: [each.status for each in app.workers()] == ["running"])
        assert workers_used() == {second.id}


def test_commands_that_cannot_be_carried_out_are_refused(app):
    with pytest.raises(treadle.WorkerNotFound, match="nobody"):
        app.fleet.restart("nobody")
    with pytest.raises(treadle.WorkerNotFound, match="group 'none'"):
        app.fleet.stop(group="none")
    with app.worker() as worker:
        with pytest.raises(treadle.WrongStatus, match="treadle worker"):
            app.fleet.scale(worker.id, processes=2)
        for wrong in ({}, {"concurrency": 0}, {"concurrency": 2, "group": "both"}):
            with pytest.raises(treadle.InvalidOption):
                app.fleet.scale(worker.id, **wrong)


def test_wrong_groups_and_options_are_refused():
    app = treadle.App("memory://")
    app.group("parsers")
    for attempt, message in [
        (lambda: app.group("parsers"), "twice"),
        (lambda: app.group("other", mode="random"), "balanced, failover"),
        (lambda: app.worker(group="parser"), "It has parsers"),
        (lambda: app.worker(id="a\nb"), "control characters"),
        (lambda: app.worker(id="a", report_interval=0), "has an id"),
        (lambda: app.worker(report_interval=0.001), "at least 0.05"),
    ]:
        with pytest.raises(treadle.InvalidOption, match=message):
            attempt()
