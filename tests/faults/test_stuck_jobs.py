"""A running job shows where it is, a timeout records that, and what a job prints reaches its log."""

import asyncio
import json
import re
import sys
import threading
from functools import partial

import pytest

import treadle
from tests.faults.sites import PATIENCE
from tests.support import eventually
from treadle.client import stacks

TARGET = "tests.faults.stuck_jobs:app"
BLOCKED = ["blocks", "innermost", "wait", "wait"]
AWAITING = ["awaits", "rows", "subtask", "wait"]


def functions(stack):
    return re.findall(r'^  File ".*", line \d+, in (.*)$', stack, re.MULTILINE)


def stacks_of(jobs):
    async def ask():
        return await asyncio.gather(*(job.astack() for job in jobs))

    return asyncio.run(ask())


def test_every_kind_of_job_shows_its_stack(site):
    expected = {
        "blocks": BLOCKED,
        "blocks_isolated": BLOCKED,
        "awaits": AWAITING,
        "awaits_isolated": AWAITING,
        "holds_gil_isolated": ["holds_gil"],
        "holds_gil_on_loop_isolated": ["holds_gil_on_loop", "holds_gil"],
    }
    jobs = [site.enqueue(task, task) for task in expected]
    items = [site.enqueue("batched", name) for name in "ab"]
    site.worker("--report-interval", 0.05, target=TARGET)
    site.saw("start", times=len(jobs) + 1)
    *found, item = stacks_of([*jobs, items[1]])
    assert dict(zip(expected, map(functions, found), strict=True)) == expected
    assert "threading.Event().wait()" in found[0] and "hunter2" not in found[0]
    assert "2 subtasks at:" in found[2]
    assert "one of 2 items" in item and functions(item)[:2] == ["batched", "innermost"]

    blocker = site.enqueue("blocks_loop", "blocker")
    eventually(lambda: "event loop has been blocked" in site.machines[0].output())
    own, neighbours = stacks_of([blocker, jobs[2]])
    assert functions(own) == ["blocks_loop", *BLOCKED[1:]]
    assert functions(neighbours.partition("blocked by other code")[2]) == functions(own)
    assert not site.ledger.lines("woken")  # Looking did not cut a system call short.


def test_a_timeout_records_the_stack_of_that_moment(site):
    expected = {
        "blocks": BLOCKED,
        "awaits": AWAITING,
        "ignores_stops_isolated": ["ignores_stops", *BLOCKED[1:]],
        "holds_gil_isolated": ["holds_gil"],
    }
    jobs = [site.enqueue(task, task, timeout=0.5) for task in expected]
    site.worker(target=TARGET)
    site.settles_at(failed=len(jobs))
    found = [job.info().history[-1].traceback for job in jobs]
    assert dict(zip(expected, map(functions, found), strict=True)) == expected
    assert all(text.endswith("JobTimedOut: It ran past its timeout of 0.5 s.\n") for text in found)


def test_a_batch_that_will_not_stop_records_its_stack(site):
    release = threading.Event()

    @site.app.batch_task(size=2, timeout=0.05)
    def stuck_batch(items: list[int]):
        release.wait()

    job, _ = stuck_batch.map([1, 2])
    with site.app.worker():
        try:
            first = eventually(lambda: job.info().history)[0]
        finally:
            release.set()
    assert functions(first.traceback)[0] == "stuck_batch"


def test_an_embedded_worker_answers_and_leaves_the_streams_alone(app, capsys):
    release, begun = threading.Event(), threading.Event()

    @app.task
    def waits():
        print("not captured")
        begun.set()
        release.wait()
        return "write" in vars(sys.__stdout__)

    job = waits.enqueue()
    with pytest.raises(treadle.JobNotRunning, match="is pending"):
        job.stack()
    with app.worker(report_interval=0.05):
        try:
            assert begun.wait(PATIENCE) and functions(job.stack())[0] == "waits"
        finally:
            release.set()
    assert (job.result(), job.logs(), capsys.readouterr().out) == (False, [], "not captured\n")


def test_a_job_that_has_not_begun_says_so(site):
    (site.folder / "slow.py").write_text(
        "import sys, time, treadle\n"
        "from tests.faults.stuck_jobs import app\n"
        "app.task(name='slow', isolate=True)(lambda: None)\n"
        "if 'isolated_child' in sys.argv[0]: time.sleep(600)\n"
    )
    job = site.enqueue("slow")
    site.worker("--report-interval", 0.05, target="slow:app")
    site.settles_at(processing=1)
    with pytest.raises(treadle.JobNotRunning, match="has not begun"):
        job.stack()


def test_a_worker_that_does_not_report_is_named(site, monkeypatch):
    monkeypatch.setattr(stacks, "_PATIENCE", 0.1)
    release = threading.Event()
    job = site.app.task(name="waits")(lambda: release.wait()).enqueue()
    with site.app.worker(report_interval=None) as worker:
        try:
            site.settles_at(processing=1)
            with pytest.raises(treadle.WorkerUnresponsive, match=re.escape(worker.id)):
                job.stack()
        finally:
            release.set()


def lines_of(job):
    return [(line.logger, line.message) for line in job.logs()]


def chatter_of(name):
    return [
        ("stdout", f"{name} begins and ends"),
        ("stderr", f"{name} warns"),
        ("stdout", f"{name} 100%"),
        ("shown", f"{name} logs"),
        ("stdout", f"{name} trails off"),
    ]


def test_prints_reach_the_log_of_their_own_job_and_are_shown_once(site):
    jobs = {f"job-{number}": site.enqueue("chatters", f"job-{number}") for number in range(8)}
    jobs["child"] = site.enqueue("chatters_isolated", "child")
    on_loop = [site.enqueue("chatters_on_loop", f"async-{number}") for number in range(4)]
    stuck = site.enqueue("prints_and_blocks", "stuck")
    worker = site.worker(target=TARGET, env={"LOG_TO_STDOUT": "1"})
    site.settles_at(completed=13, processing=1)
    for name, job in jobs.items():
        eventually(lambda name=name, job=job: lines_of(job) == chatter_of(name))
        assert [worker.output().count(f"{name} {word}") for word in ("logs", "50%", "100%")] == [1, 1, 1]
    assert [lines_of(job) for job in on_loop] == [chatter_of(f"async-{number}")[:1] for number in range(4)]
    assert eventually(partial(lines_of, stuck)) == [("stdout", "Connecting...")]


def test_with_json_logs_each_print_is_one_record(site):
    tasks = ["chatters", "chatters_isolated", "prints_awkwardly", "prints_awkwardly_isolated"]
    jobs = [site.enqueue(task, task) for task in tasks]
    worker = site.worker("--log-format", "json", "--burst", "-c", 1, target=TARGET)
    assert worker.process.wait(PATIENCE) == 0
    records = [json.loads(line) for line in worker.output().splitlines()]
    shown = [
        [(each["logger"], each["message"]) for each in records if each.get("job_id") == job.id]
        for job in jobs
    ]
    awkward = [("stdout", "x" * 100_000), ("stdout", "two\nlines \x1b[31m"), ("stderr", "lone \udc80")]
    assert shown == [chatter_of(tasks[0]), chatter_of(tasks[1]), awkward, awkward]
    assert [each["from"] for each in records if "from" in each] == ["buffer", "subprocess"] * 2
    for job in jobs[2:]:
        huge, *others = lines_of(job)
        assert "[...]" in huge[1] and others == [awkward[1], ("stderr", "lone \\udc80")]
        assert job.result() == 1
