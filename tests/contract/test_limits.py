"""Limits and lanes."""

import threading
import time
from collections import Counter

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import Limit


class Overlap:
    """Notes the most that were ever inside at once, by name."""

    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), Counter(), Counter()

    def visit(self, name="", seconds=0.01):
        with self.lock:
            self.now[name] += 1
            self.most[name] = max(self.most[name], self.now[name])
        time.sleep(seconds)
        with self.lock:
            self.now[name] -= 1


def test_a_running_limit_is_shared_by_name_across_workers(app):
    overlap, limit = Overlap(), Limit(running=3, name="api")
    tasks = [app.task(name=name, limit=limit)(lambda n: overlap.visit(seconds=0.03)) for name in "ab"]
    jobs = [job for task in tasks for job in task.map(range(12))]
    with app.worker(), app.worker():
        for job in jobs:
            job.result(20)
    assert overlap.most[""] == 3
    assert {job.info().attempts for job in jobs} == {1}


def test_a_rate_lets_the_next_jobs_start_only_a_period_later(app, ran):
    task = app.task(name="rated", limit=Limit(rate="3/m"))(lambda n: ran.append(n))
    probe = app.task(name="probe")(lambda: None)
    task.map(range(7))
    with app.worker(concurrency=1):
        for seconds, started in [(0, 3), (30, 3), (31, 6), (61, 7)]:
            advance(app, seconds)
            probe.enqueue().result(10)
            assert ran == list(range(started))


def test_a_burst_waits_for_a_rate(app, ran):
    app.task(name="rated", limit=Limit(rate=(2, 0.05)))(lambda n: ran.append(time.monotonic())).map(range(6))
    drain(app)
    assert len(ran) == 6


def test_each_lane_has_its_own_limit(app):
    overlap = Overlap()
    task = app.task(name="sync", lane_limit=Limit(running=2))(lambda lane: overlap.visit(lane, 0.03))
    task.enqueue_many(task.using(lane=lane).prepare(lane) for lane in "abc" * 6)
    drain(app)
    assert overlap.most == dict.fromkeys("abc", 2)
    assert app.queue().counts()["completed"] == 18


def test_each_lane_has_its_own_rate(app, ran):
    task = app.task(name="sync", lane_limit=Limit(rate="1/h"))(lambda lane: ran.append(lane))
    for lane in "aabb":
        task.using(lane=lane).enqueue(lane)
    with app.worker():
        eventually(lambda: app.queue().counts()["completed"] == 2)
        assert sorted(ran) == ["a", "b"]
        advance(app, 3601)
        eventually(lambda: len(ran) == 4)


def test_lanes_take_turns_within_a_priority(app, echo, ran):
    echo.using(lane="big").map(["big"] * 50)
    echo.using(lane="small").map(["small"] * 3)
    echo.using(lane="urgent", priority=1).map(["urgent"] * 2)
    assert app.queue().counts()["pending"] == app.jobs(state="pending").total == 55
    drain(app, concurrency=1)
    assert ran[:8] == ["urgent"] * 2 + ["big", "small"] * 3
    assert len(ran) == 55


@pytest.mark.parametrize("ending", ["succeeds", "fails", "cancel", "delete"])
def test_an_ordered_lane_waits_for_its_head(app, ran, ending):
    @app.task(retries=1, backoff=treadle.constant(600), lane_limit=Limit(ordered=True))
    def step(name):
        ran.append(name)
        assert name != "head" or (ending == "succeeds" and treadle.current_job().attempt == 2)

    head, _ = step.using(lane="a").map(["head", "second"])
    step.using(lane="b").enqueue("other")
    drain(app, concurrency=1)
    step.using(lane="a", priority=5).enqueue("urgent")
    drain(app)
    assert ran == ["head", "other"]
    ran.clear()
    getattr(head, ending)() if ending in ("cancel", "delete") else advance(app, 601)
    drain(app)
    assert ran == ["head"] * (ending in ("succeeds", "fails")) + ["urgent", "second"]


def test_a_job_that_backs_off_does_not_block_an_unordered_lane(app):
    task = app.task(name="t", backoff=treadle.constant(600), lane_limit=Limit(running=1))(lambda n: 1 / n)
    first, second = task.using(lane="a").map([0, 1])
    drain(app)
    assert (first.info().state, second.info().state) == ("scheduled", "completed")


def test_jobs_with_no_lane_are_refused_or_share_one(app):
    overlap = Overlap()
    stranger = app.task_named("sync")
    task = app.task(name="sync", lane_limit=Limit(ordered=True))(lambda n: overlap.visit())
    for known in (task, app.task_named("sync")):
        with pytest.raises(treadle.InvalidOption, match="needs a lane"):
            known.enqueue(1)
    stranger.map(range(5))
    drain(app)
    assert overlap.most[""] == 1
    assert app.queue().counts()["completed"] == 5


def test_a_cancelled_job_keeps_its_limit_until_it_has_stopped(app, ran):
    finish = threading.Event()

    @app.task(limit=Limit(running=1))
    def hold(name):
        ran.append(name)
        finish.wait(0.8)
        ran.append(f"{name} ended")

    first, second = hold.map("ab")
    with app.worker():
        eventually(lambda: ran)
        first.cancel()
        app.task(name="probe")(lambda: None).enqueue().result(10)
        finish.set()
        second.result(10)
    assert ran == ["a", "a ended", "b", "b ended"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"running": 0},
        {"rate": "fast"},
        {"rate": "0/s"},
        {"rate": (1, 0)},
        {"running": 2, "ordered": True},
    ],
)
def test_a_senseless_limit_is_refused(options):
    with pytest.raises(treadle.InvalidOption):
        Limit(**options)


def test_a_job_that_is_cancelled_and_retried_does_not_pass_its_limit(app):
    running, finish = [], threading.Event()

    @app.task(name="hold", limit=treadle.Limit(running=2))
    def hold(name):
        running.append(name)
        finish.wait(20)

    probe = app.task(name="probe")(lambda: None)
    with app.worker():
        try:
            first = hold.enqueue("a")
            eventually(lambda: running)
            first.cancel(), first.retry()
            hold.enqueue("b")
            eventually(lambda: len(running) >= 2)
            for _ in range(20):
                probe.enqueue().result(10)
            assert len(running) == 2
        finally:
            finish.set()
        assert first.result(10) is None
    assert sorted(running) == ["a", "a", "b"]
