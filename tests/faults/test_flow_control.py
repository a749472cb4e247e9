"""Limits, workflows, steps and batches in processes that are killed, paused and shut down."""

import signal

import pytest

import treadle
from tests.faults.flow_jobs import PERIOD, RATE
from tests.faults.sites import PATIENCE, outcomes
from tests.support import advance, drain, eventually
from treadle.engines import ops

TARGET = "tests.faults.flow_jobs:app"


def worker(site, lease=1, grace=25, concurrency=16, **options):
    """One with no supervisor, which starts sooner."""
    code = f"from tests.faults.flow_jobs import app; app.worker(None, {concurrency}, {lease}, {grace}).run()"
    return site.python("-c", code, **options)


def assert_one_at_a_time(site, names):
    lines = [line for event in ("start", "end") for line in site.ledger.lines(event) if line.subject in names]
    assert [line.event for line in sorted(lines, key=lambda line: line.time)] == ["start", "end"] * len(names)


def test_a_worker_that_wakes_after_its_lease_frees_no_limit(each_site):
    site, names = each_site, [f"next-{n}" for n in range(20)]
    held = site.enqueue("single", "held", "gate")
    sleeper = worker(site)
    site.saw("start", "held")
    site.app.task_named("single").map(names)
    with site.paused(sleeper):
        worker(site, lease=60)
        site.saw("start", "held", times=2)
    site.open("gate-1")
    site.saw("end", "held")
    eventually(
        lambda: [each.holds for each in ops.run(site.app.client.engine.sessions())] in ([0, 1], [1, 0])
    )
    site.enqueue("echo", "probe").result(PATIENCE)
    assert (held.info().state, site.starts()) == ("processing", 2)
    site.open("gate-2")
    site.settles_at(completed=22)
    assert_one_at_a_time(site, names)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "forced"])
def test_limits_and_keys_outlive_a_worker_and_are_then_freed(each_site, ending):
    site = each_site
    site.enqueue("single", "held", "gate", unique="key")
    site.app.task_named("single").map(["a", "b"])
    site.app.task_named("in_order").using(lane="lane").map(["head", "tail"])
    first = worker(site, grace=0)
    site.saw("start", times=2)
    site.enqueue("single", "successor", unique="key")
    site.enqueue("in_order", "urgent", lane="lane", priority=9)
    first.process.send_signal(ending)
    first.process.wait(PATIENCE)
    worker(site, lease=60)
    site.saw("start", times=4)
    site.enqueue("echo", "probe").result(PATIENCE)
    assert (site.starts("held"), site.starts("head"), site.starts()) == (2, 2, 4)
    for gate in ("gate-2", "head", "tail", "urgent"):
        site.open(gate)
    site.settles_at(completed=8)
    assert_one_at_a_time(site, ["a", "b", "successor"])
    assert_one_at_a_time(site, ["urgent", "tail"])
    assert site.saw("end", "head").time < site.saw("start", "urgent").time


def test_no_window_sees_more_starts_than_the_rate(each_site):
    site = each_site
    for _ in range(2):
        worker(site, lease=60)
    site.saw("up", times=2)
    jobs = site.app.task_named("rated").enqueue_many([()] * 7 * RATE)
    starts = sorted(job.result(PATIENCE) for job in jobs)
    for (began, claimed), (later, _) in zip(starts, starts[RATE:], strict=False):
        stalled = max(0, began - claimed - PERIOD / 10)  # a machine too busy to start a job within the margin
        assert later - began >= PERIOD - stalled
    claims = sorted(claimed for _, claimed in starts)
    assert all(later - claimed > PERIOD for claimed, later in zip(claims, claims[RATE:], strict=False))


def test_a_child_that_loads_slowly_does_not_start_a_rated_job_late(site):
    job = site.enqueue("rated_in_child")
    worker(site, lease=60, concurrency=1, env={"CHILD_LOADS_IN": "1"})
    began, claimed = job.result(PATIENCE)
    assert (began - claimed < 1, outcomes(job)) == (True, ["completed"])


def test_isolated_jobs_get_inputs_and_keep_their_steps_through_a_crash_and_a_sleep(site):
    point, total, echo = map(site.app.task_named, ("point", "total", "echo"))
    values = [2**53 + 1, 2**64 - 1, 2**80, 0.1 + 0.2, [], {}, None, "\0", b"\0"]
    summed = treadle.gather([point.prepare(1), point.prepare(2)]).then(total, 2**80).enqueue()
    echoed = treadle.gather(echo.using(delay=0.01).prepare(each).then(echo) for each in values).enqueue()
    journey = site.enqueue("journey")
    worker(site, lease=60)
    assert (summed.result(PATIENCE), echoed.result(PATIENCE)) == ({"x": 2**80 + 3}, values)
    eventually(lambda: journey.info().state == "scheduled", PATIENCE)
    advance(site.app, 3601)
    assert journey.result(PATIENCE) == 11
    assert outcomes(journey) == ["lost", "postponed", "completed"]
    assert [line.subject for line in site.ledger.lines("step")] == ["first", "second"]


def test_a_workflow_ends_however_its_member_dies(site):
    doomed, echo = map(site.app.task_named, ("doomed", "echo"))
    members = [
        doomed.prepare("crash"),
        doomed.using(timeout=0.05).prepare("timeout"),
        doomed.using(id="cancelled", delay=600).prepare("cancel"),
        doomed.using(expires=0.001).prepare("expiry"),
    ]
    jobs = [
        treadle.gather([treadle.gather([each]), echo.prepare(1)]).then(echo).enqueue() for each in members
    ]
    site.app.job("cancelled").cancel()
    site.worker("-c", 1, target=TARGET)
    site.settles_at(completed=4, failed=6, cancelled=6)
    assert [job.info().state for job in jobs] == ["failed", "failed", "cancelled", "cancelled"]
    assert sorted(line.subject for line in site.ledger.lines("failed")) == ["JobCrashed", "JobTimedOut"]


def test_a_producer_that_is_killed_starts_none_of_a_large_workflow(each_site):
    site = each_site
    code = """
import os, treadle
from tests.faults.flow_jobs import app, echo
insert, lives = app.client.engine.insert, iter(range(2))
app.client.engine.insert = lambda *args: insert(*args) if next(lives, None) is not None else os.kill(os.getpid(), 9)
treadle.gather(echo.prepare(n) for n in range(1500)).then(echo).enqueue()
"""
    assert site.python("-c", code).process.wait(PATIENCE) == -signal.SIGKILL
    ran = []
    site.app.task(name="echo")(lambda value: ran.append(value))
    drain(site.app)
    assert (stored := site.app.jobs().total) > 500
    advance(site.app, 3601)
    drain(site.app)
    assert (ran, site.counts()) == ([], {"cancelled": stored})


def test_a_killed_workers_batch_runs_again_whole(site):
    jobs = site.app.task_named("save").map(["a", "gated", "b"])
    first = worker(site)
    site.saw("call")
    first.kill()
    site.open("gated")
    worker(site, lease=60)
    site.settles_at(completed=3)
    assert [line.subject for line in site.ledger.lines("call")] == ["a,gated,b"] * 2
    assert [outcomes(job) for job in jobs] == [["lost", "completed"]] * 3


@pytest.mark.parametrize(
    ("task", "bad", "error"),
    [
        ("save", "poison", "JobCrashed"),
        ("save_quickly", "slow", "JobTimedOut"),
        ("save_quickly", "stuck", "JobTimedOut"),
    ],
)
def test_an_item_that_kills_or_holds_up_its_batch_fails_alone(site, task, bad, error):
    _, job, _ = site.app.task_named(task).map(["a", bad, "b"])
    site.worker("--lease", 60, target=TARGET)
    site.settles_at(completed=2, failed=1)
    assert job.info().error.startswith(error)
    assert sorted(line.subject for line in site.ledger.lines("saved")) == ["a", "b"]
