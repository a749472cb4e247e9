"""`treadle workers` and `treadle top`, on real `treadle worker` processes."""

import json
import subprocess
import sys

import psutil
import pytest

import treadle
from tests.support import eventually

MINER = """
import logging, time, treadle

app = treadle.App()
app.group("parsers", ["pages"], concurrency=2)
app.group("feed", mode="failover")

@app.task(queue="pages")
def parse(text, seconds=0):
    logging.getLogger("miner").info("parsing %s", text, extra={"size": len(text)})
    treadle.current_job().progress(1, 4, text)
    time.sleep(seconds)
"""

on_shared_stores = pytest.mark.parametrize("url", ["sqlite", "redis", "postgres"], indirect=True)


@pytest.fixture
def start(project, url, namespace):
    (project / "miner.py").write_text(MINER)
    started = []

    def start(*options):
        command = [
            sys.executable,
            "-m",
            "treadle",
            "worker",
            "miner:app",
            "--url",
            url,
            "--namespace",
            namespace,
        ]
        with (project / "worker.log").open("a") as log:
            started.append(
                subprocess.Popen(
                    [*command, "--report-interval", "0.05", "--grace", "0", *options], stdout=log, stderr=log
                )
            )
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(30)


def pids(app):
    return {process.pid for worker in app.workers() for process in worker.processes}


@on_shared_stores
def test_a_worker_is_watched_scaled_restarted_and_stopped(app, start, cli, url, namespace, project):
    def command(*words):
        ran = cli(*words, "--url", url, "--namespace", namespace)
        assert ran.code == 0, ran.err
        return ran.out

    parse = app.task_named("miner.parse").using(queue="pages")
    quick = parse.enqueue("a\x1b[2J")
    process = start("--id", "miner-1", "--group", "parsers", "--log-format", "json")
    slow = parse.enqueue("[bold]b", 60)
    eventually(
        lambda: [each for each in app.workers() if each.completed and each.jobs and each.jobs[0].progress]
    )
    assert command("workers").splitlines()[1].split()[:5] == ["miner-1", "running", "parsers", "pages", "1/2"]
    assert "1 of 4 [bold]b" in command("top") and slow.id in command("top")
    assert "parsing a\\x1b[2J" in command("workers", "logs", "miner-1")
    assert [line["message"] for line in json.loads(command("jobs", "logs", quick.id, "--json"))] == [
        "parsing a\x1b[2J"
    ]
    assert slow.info().worker in command("workers", "show", "miner-1")
    slow.cancel()

    assert command("workers", "scale", "--group", "parsers", "-p", 2, "-c", 5) == "Told miner-1 to scale.\n"
    eventually(lambda: [each.concurrency for each in app.workers()[0].processes] == [5, 5])
    before = pids(app)
    assert command("workers", "restart", "miner-1") == "Restarted miner-1.\n"
    eventually(lambda: len(now := pids(app)) == 2 and not now & before)
    assert [each.concurrency for each in app.workers()[0].processes] == [5, 5]
    command("workers", "stop", "miner-1")
    assert process.wait(30) == 0
    (listed,) = json.loads(command("workers", "--json"))
    assert (listed["status"], listed["completed"], listed["supervised"]) == ("stopped", 1, True)
    command("workers", "unregister", "miner-1")
    assert "No worker" in command("workers")

    records = [json.loads(line) for line in (project / "worker.log").read_text().splitlines()]
    (record,) = (each for each in records if each.get("job_id") == quick.id)
    assert (record["level"], record["size"], record["worker_id"]) == ("INFO", 5, "miner-1")
    assert record["worker_process"] == quick.info().worker


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_one_command_starts_a_group_and_keeps_a_standby_in_it(app, start):
    def leader_and_standby():
        processes = sorted((p for worker in app.workers() for p in worker.processes), key=lambda p: p.standby)
        return [each.standby for each in processes] == [False, True] and processes

    start("--group", "feed", "--lease", "2")
    leader, standby = eventually(leader_and_standby)
    psutil.Process(leader.pid).kill()
    eventually(lambda: (now := leader_and_standby()) and leader.pid not in {each.pid for each in now})
    job = app.task_named("miner.parse").enqueue("after")
    job.result(15)
    assert standby.pid in pids(app)
    assert job.info().worker == leader_and_standby()[0].id


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_burst_ends_its_standbys_too(app, start):
    job = app.task_named("miner.parse").enqueue("only")
    assert start("--group", "feed", "--burst").wait(30) == 0
    assert job.info().state == "completed"


@on_shared_stores
def test_a_standby_takes_over_from_a_killed_leader(app, start):
    def statuses():
        return {each.id: each.status for each in app.workers() if each.processes or not each.status.live}

    parse = app.task_named("miner.parse")
    leader = start("--id", "first", "--group", "feed", "--lease", "2", "-p", "1")
    eventually(lambda: statuses() == {"first": "running"})
    start("--id", "second", "--group", "feed", "--lease", "2", "-p", "1")
    eventually(lambda: statuses() == {"first": "running", "second": "standby"})
    (child,) = app.fleet.worker("first").processes
    with app.events("worker_down", timeout=15) as events:
        # They die as with their machine, so neither may have the time to react to the other's death.
        psutil.Process(leader.pid).suspend()
        psutil.Process(child.pid).kill()
        leader.kill()
        job = parse.enqueue("after")
        job.result(15)
        assert next(events).worker == child.id
    assert app.fleet.worker(job.info().worker).id == "second"
    eventually(lambda: statuses() == {"first": "dead", "second": "running"})


def test_mistakes_are_named(cli, tasks):
    tasks.add.enqueue(1)
    assert "No worker has the id 'nobody'" in cli("workers", "stop", "nobody").err
    assert "--group" in cli("workers", "stop").err
    assert "Say what to scale" in cli("workers", "scale", "tasks:app", "--group", "parsers").err
    assert "No worker reports." in cli("top").out


APART = """
import treadle

app = treadle.App("sqlite:///declared.db", namespace="declared")

@app.task(isolate=True, retries=0)
def fail():
    app.store.set("task", "ran")
    raise RuntimeError

@app.on_failure
def note(job, error):
    app.store.set("hook", app.job(job.id).info().task)
"""


@on_shared_stores
def test_isolated_jobs_and_their_hooks_use_the_store_on_the_command_line(app, project, url, namespace):
    (project / "apart.py").write_text(APART)
    app.task_named("apart.fail").enqueue()
    words = ["worker", "apart:app", "--burst", "--url", url, "--namespace", namespace]
    subprocess.run([sys.executable, "-m", "treadle", *words], check=True, capture_output=True)
    assert app.store.get_many(["task", "hook"]) == {"task": "ran", "hook": "apart.fail"}
    assert not (project / "declared.db").exists()


def test_a_jobs_text_cannot_steer_the_terminal_or_forge_a_line_of_the_log(project):
    (project / "miner.py").write_text(MINER)
    app = treadle.App(f"sqlite:///{project}/treadle.db")
    app.task_named("miner.parse").enqueue("\x1b[2J\r\nFORGED")
    app.close()
    words = [sys.executable, "-m", "treadle", "worker", "miner:app", "--burst"]
    log = subprocess.run(words, check=True, capture_output=True).stderr
    assert b"parsing \\x1b[2J\\r\n  FORGED" in log
