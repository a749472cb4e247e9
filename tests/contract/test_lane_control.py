"""Pausing a lane, overriding a limit, and seeing the largest lanes."""

import threading
from collections import Counter
from datetime import timedelta
from random import Random

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import InvalidOption, Limit, Override
from treadle.engines.ops import run
from treadle.moving import migrate


def fill(task, lane, values):
    return task.using(lane=lane).map(values)


def test_a_paused_lane_waits_in_every_task_while_others_go_on(app, echo, ran, call):
    ordered = app.task(name="ordered", queue="q", lane_limit=Limit(ordered=True))(
        lambda value: ran.append(value)
    )
    call(app.lane(7).pause)
    fill(echo, 7, "ab"), fill(ordered, "7", "cd"), fill(echo, 8, "e"), echo.enqueue("f")
    drain(app)
    fill(echo, 7, "g")
    drain(app)
    assert sorted(ran) == ["e", "f"]
    assert call(app.lane(7).info) == treadle.LaneInfo("7", 5, {"echo": 3, "ordered": 2}, True, None)
    call(app.lane(7).resume)
    drain(app)
    assert sorted(ran) == list("abcdefg")
    assert app.lanes() == []


def test_a_pause_ends_by_itself_and_is_never_shortened(app, echo, ran):
    lane = app.lane("a")
    (job,) = fill(echo, "a", [1])
    lane.pause(100), lane.pause(10)
    assert timedelta(seconds=99) < lane.info().paused_until - job.info().created_at < timedelta(seconds=130)
    for seconds, expected in [(0, []), (50, []), (51, [1])]:
        advance(app, seconds)
        drain(app)
        assert ran == expected
    lane.pause(5), lane.pause(), lane.pause(5)
    assert (lane.info().paused, lane.info().paused_until) == (True, None)


def test_a_running_worker_wakes_at_a_resume_and_at_the_end_of_a_pause(app, echo):
    app.lane("a").pause(), app.lane("b").pause(0.3)
    with app.worker(lease=600):
        (first,), (second,) = fill(echo, "a", [1]), fill(echo, "b", [2])
        assert (second.result(10), first.info().state) == (2, "pending")
        app.lane("a").resume()
        assert first.result(10) == 1


def test_a_retry_can_pause_its_lane(app, define):
    calls = []

    @define()
    def fetch(tenant):
        calls.append(tenant)
        if calls.count("busy") == 1 and tenant == "busy":
            raise treadle.Retry(delay=120, pause_lane=True)

    fill(fetch, "other", ["other"] * 300)  # These make the worker claim far ahead.
    fill(fetch.using(priority=-1), "busy", ["busy"] * 20)
    drain(app, concurrency=1)
    assert (calls.count("busy"), calls.count("other")) == (1, 300)
    advance(app, 121)
    drain(app)
    assert calls.count("busy") == 21


def test_lanes_are_listed_by_backlog(app, echo, broken):
    echo.enqueue_many(echo.using(lane=number).prepare() for number in range(1500))
    fill(echo, "big", range(5)), fill(broken.using(queue="q"), "big", range(2)), fill(echo, 1499, range(2))
    app.lane("empty").pause()
    assert [(lane.name, lane.pending) for lane in app.lanes(2)] == [("big", 7), ("1499", 3), ("empty", 0)]
    assert len(app.lanes(5000)) == 1502
    assert [lane.tasks for lane in app.lanes(queue="q")] == [{"broken": 2}]


class Gauge:
    """A task whose jobs run until they are released."""

    def __init__(self, app, **options):
        self.running, self.release = [], threading.Event()
        self.task = app.task(**{"name": "held"} | options)(self.run)

    def run(self, label):
        self.running.append(label)
        self.release.wait(30)


def test_an_override_replaces_a_limit_at_once_and_outlasts_workers(app, call):
    gauge = Gauge(app, limit=Limit(running=1))
    call(app.limits.set, "held", Limit(running=3))
    gauge.task.map(range(8))
    with app.worker(lease=600):
        eventually(lambda: len(gauge.running) == 3)
        assert app.queue().info().limits == {"held": "3 running"}
        app.limits.set("held", Limit(running=5))
        eventually(lambda: len(gauge.running) == 5)
        assert call(app.limits.list) == [Override("held", None, Limit(running=5))]
        assert app.queue().counts()["processing"] == 5
        assert [call(app.limits.clear, "held") for _ in range(2)] == [True, False]
        assert app.queue().info().limits == {"held": "1 running"}
        gauge.release.set()


@pytest.mark.parametrize("declared", [None, Limit(running=1), Limit(running=1, name="tenants")])
def test_one_lane_gets_a_limit_of_its_own(app, declared):
    gauge = Gauge(app, lane_limit=declared)
    app.limits.set((declared and declared.name) or "held", Limit(running=2), lane="a")
    fill(gauge.task, "a", "aaaa"), fill(gauge.task, "b", "bbbb")
    with app.worker():
        expected = list("aab" if declared else "aabbbb")
        eventually(lambda: sorted(gauge.running) == expected)
        assert eventually(app.stats.backlogs)[0].jobs == 0
        gauge.release.set()
        eventually(lambda: len(gauge.running) == 8)


@pytest.mark.parametrize("lane", [None, "a"])
def test_a_looser_rate_frees_jobs_that_the_old_one_has_put_to_wait(app, ran, lane):
    limit = {"lane_limit" if lane else "limit": Limit(rate="1/h")}
    task = app.task(name="slow", **limit)(lambda value: ran.append(value))
    jobs = fill(task, "a", range(12))
    with app.worker(lease=600):
        eventually(lambda: ran and jobs[1].holdup().kind == "limit")
        app.limits.set("slow", Limit(rate=(3, timedelta(milliseconds=50))), lane=lane)
        eventually(lambda: len(ran) == 12)


@pytest.mark.parametrize("override", [Limit(rate="3/m"), Limit(running=1)])
def test_an_override_forgets_neither_recent_starts_nor_the_declared_rate(app, ran, override):
    task = app.task(name="slow", lane_limit=Limit(rate="3/h"))(lambda value: ran.append(value))
    jobs = fill(task, "a", range(6))
    with app.worker():
        eventually(lambda: len(ran) == 3)
    app.limits.set("slow", override, lane="a")
    with app.worker():
        task.using(lane="b").enqueue("b").result(10)
        assert len(ran) == 4 and jobs[3].holdup().kind == "limit"


def test_limits_are_known_without_the_code_when_no_worker_runs(app, ran, url, namespace):
    task = app.task(name="fast", limit=Limit(rate="3/50ms", name="partner"))(lambda value: ran.append(value))
    drain(app)
    bare = app if url == "memory://" else treadle.App(url, namespace=namespace)
    bare.limits.set("partner", Limit(rate="3/h"))
    task.map(range(9))
    assert [each.jobs for each in bare.stats.backlogs()] == [3]
    with app.worker():
        eventually(lambda: len(ran) == 3)
    bare.limits.clear("partner")
    with app.worker():
        eventually(lambda: len(ran) == 9)
    bare.close()


def test_a_lane_is_paused_if_any_error_of_a_group_asks_for_it(app):
    @app.task
    def both():
        raise ExceptionGroup("", [treadle.Retry(delay=60, pause_lane=True), treadle.Retry(delay=90)])

    both.using(lane="a").enqueue()
    with app.worker():
        eventually(lambda: app.lane("a").info().paused)


def test_a_shared_lane_limit_is_overridden_for_every_lane(app, ran):
    limit = Limit(rate="1/h", name="tenant")
    task = app.task(name="slow", lane_limit=limit)(lambda value: ran.append(value))
    fill(task, "a", range(3)), fill(task, "b", range(3)), fill(task, "c", range(3))
    with app.worker(lease=600):
        eventually(lambda: len(ran) == 3)
        app.limits.set("tenant", Limit(rate="5/50ms"))
        eventually(lambda: len(ran) == 9)


def test_a_batch_that_may_still_fill_up_is_no_backlog(app):
    @app.batch_task(size=5, every=600)
    def save(rows: list[int]) -> None: ...

    job, *_ = save.map(range(3))
    with app.worker():
        assert job.holdup().kind == "batch"
    assert [(each.jobs, each.oldest_wait) for each in app.stats.backlogs()] == [(0, 0)]
    save.map(range(2))
    assert [each.jobs for each in app.stats.backlogs()] == [5]


def test_clearing_a_tight_rate_while_no_worker_runs_frees_the_lane(app, ran):
    task = app.task(name="fast", lane_limit=Limit(rate="2/50ms"))(lambda value: ran.append(value))
    app.limits.set("fast", Limit(rate="1/h"), lane="a")
    fill(task, "a", range(6))
    with app.worker():
        eventually(lambda: ran)
    assert len(ran) == 1
    app.limits.clear("fast", lane="a")
    with app.worker():
        eventually(lambda: len(ran) == 6)


def test_an_override_keeps_a_lane_ordered(app):
    gauge = Gauge(app, lane_limit=Limit(ordered=True))
    with pytest.raises(InvalidOption, match="ordered"):
        app.limits.set("held", Limit(running=5), lane="a")
    app.limits.set("held", Limit(rate="100/s"), lane="a")
    first, second = fill(gauge.task, "a", "12")
    with app.worker():
        eventually(lambda: gauge.running)
        assert (second.holdup().name, gauge.running) == (first.id, ["1"])
        gauge.release.set()


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [
        ("ehco", Limit(running=1), "Did you mean 'echo'"),
        ("quote", Limit(running=1), "under the name 'partner'"),
        ("echo", Limit(ordered=True), "only running= or rate="),
        ("echo", 5, "a treadle.Limit"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(name, limit, message):
    app = treadle.App("memory://")
    app.task(name="echo")(lambda: None)
    app.task(name="quote", limit=Limit(running=9, name="partner"))(lambda: None)
    with pytest.raises(InvalidOption, match=message):
        app.limits.set(name, limit)
    assert app.limits.list() == []


def test_pauses_and_overrides_move_with_a_store(app, echo, tmp_path):
    app.lane("a").pause(), app.lane("b").pause(600)
    app.limits.set("echo", Limit(rate="5/s"), lane="c")
    target = treadle.App(f"sqlite:///{tmp_path}/target.db")
    migrate(app, target)
    assert [(lane.name, lane.paused, bool(lane.paused_until)) for lane in target.lanes()] == [
        ("a", True, False),
        ("b", True, True),
    ]
    assert target.limits.list() == [Override("echo", "c", Limit(rate="5/s"))]


@pytest.mark.parametrize("seed", range(2))
def test_the_lists_of_lanes_and_failures_follow_every_change(app, seed):
    random, paused, jobs = Random(seed), set(), []

    def work(fails):
        assert treadle.current_job().lane not in paused, "ran while paused"
        if fails:
            raise KeyError

    limits = [None, Limit(running=1), Limit(ordered=True)]
    tasks = [app.task(name=f"t{n}", lane_limit=limit, retries=0)(work) for n, limit in enumerate(limits)]
    for _ in range(60):
        lane, action = random.choice("abc"), random.choice("eeeepprcxdo")
        if action == "e":
            options = {
                "lane": lane,
                "priority": random.choice([0, 0, 1]),
                "after": random.sample(jobs, len(jobs) % 4 == 3),
            }
            jobs += random.choice(tasks).using(**options).map([random.random() < 0.3] * 3)
        elif action == "p":
            (app.lane(lane).resume if lane in paused else app.lane(lane).pause)()
            paused ^= {lane}
        elif action == "o":
            app.limits.set(random.choice(tasks[:2]).name, Limit(running=random.randint(1, 3)), lane=lane)
        elif action == "d":
            drain(app)
            assert {lane.name for lane in app.lanes() if lane.pending} <= paused
        elif jobs:
            job = random.choice(jobs)
            {"r": job.retry, "c": job.cancel, "x": lambda: (job.delete(), jobs.remove(job))}[action]()  # noqa: B023
        stored = app.jobs(limit=1000).items
        pending = Counter(job.lane for job in stored if job.state == "pending")
        assert {lane.name: lane.pending for lane in app.lanes() if lane.pending} == pending
        groups, failed = run(app.client.engine.failures.tallies())
        assert sum(group.jobs for group in groups) == failed == sum(job.state == "failed" for job in stored)
        assert not any("ran while paused" in (job.error or "") for job in stored)
