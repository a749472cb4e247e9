"""Cron and interval schedules. A tick is reached by advancing the store's clock."""

from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.client.timetable import read_snapshot
from treadle.engines import ops
from treadle.engines.records import ConditionFailed, NewJobs, SwapSchedule

HOUR, DAY = 3600, 86_400


@pytest.fixture
def ticks():
    return []


@pytest.fixture
def deploy(app, ticks):
    """Makes another app on the same store, as another version of the code would be."""

    def another():
        other = treadle.App("memory://")
        other.client.bind(app.client.engine)
        return other, other.task(name="note")(lambda *args: ticks.append(treadle.current_job().scheduled_for))

    return another


@pytest.fixture
def note(app, ticks):
    return app.task(name="note")(lambda *args: ticks.append(treadle.current_job().scheduled_for))


def later(app, seconds):
    advance(app, seconds)
    drain(app)


def test_cron_runs_at_its_local_time(app, note, ticks):
    name = app.cron("30 9 1 1 *", note.prepare(), tz="Asia/Kolkata")
    drain(app)
    due = app.schedules.get(name).next_run
    assert name == "note@30 9 1 1 * Asia/Kolkata" and not ticks
    later(app, 366 * DAY)
    assert ticks == [due] and f"{due.astimezone(ZoneInfo('Asia/Kolkata')):%m-%d %H:%M}" == "01-01 09:30"
    assert app.job(app.schedules.get(name).last_job).info().scheduled_for == due


def test_racing_workers_make_one_job_a_tick(app, note, ticks):
    app.every(0.02, note.prepare(), overlap=True, catch_up=1000)
    with ExitStack() as workers:
        for _ in range(3):
            workers.enter_context(app.worker())
        eventually(lambda: len(ticks) >= 15)
    made = sorted(job.scheduled_for for job in app.jobs(limit=10_000))
    assert {b - a for a, b in pairwise(made)} == {timedelta(seconds=0.02)}


def test_a_worker_that_was_frozen_cannot_repeat_a_tick(app, note, ticks):
    name = app.every(HOUR, note.prepare())
    drain(app)
    advance(app, HOUR)
    stale = ops.run(read_snapshot(app.client.engine, name))
    drain(app)
    with pytest.raises(ConditionFailed):
        ops.run(stale.engine.insert(*stale.firing(stale.state(), [stale.state().tick])))
    assert app.jobs().total == len(ticks) == 1


@pytest.mark.parametrize(
    ("options", "hours"), [({}, [4]), ({"catch_up": 0}, []), ({"catch_up": 3, "overlap": True}, [2, 3, 4])]
)
def test_catching_up_after_downtime(app, note, ticks, options, hours):
    first = app.schedules.add("hourly", note.prepare(), every=HOUR, **options).next_run
    later(app, 5.5 * HOUR)
    assert sorted(ticks) == [first + timedelta(hours=each) for each in hours]
    assert app.schedules.get("hourly").next_run == first + timedelta(hours=5)


def test_without_catching_up_a_tick_on_time_still_runs(app, note, ticks):
    app.schedules.add("hourly", note.prepare(), every=HOUR, catch_up=0)
    later(app, HOUR)
    assert len(ticks) == 1


def test_an_interval_outlasts_restarts(deploy, ticks):
    for _ in range(5):
        app, note = deploy()
        app.every(1000, note.prepare())
        later(app, 300)
    assert len(ticks) == 1


@pytest.mark.parametrize(("overlap", "jobs"), [(False, 1), (True, 3)])
def test_a_tick_is_skipped_while_the_last_run_is_unfinished(app, overlap, jobs):
    app.schedules.add("new", app.task_named("only.newer.workers.know").prepare(), every=HOUR, overlap=overlap)
    for _ in range(3):
        later(app, HOUR)
    assert (app.jobs("pending").total, app.schedules.get("new").skipped) == (jobs, 3 - jobs)
    app.cancel_jobs("pending")
    later(app, HOUR)
    assert app.jobs("pending").total == 1


def test_the_tick_and_options_hold_on_a_retry(app, define):
    seen = []

    @define(backoff=treadle.constant(60))
    def flaky(value):
        job = treadle.current_job()
        seen.append((value, job.scheduled_for, job.headers, job.queue))
        assert job.attempt > 1

    prepared = flaky.using(headers={"a": "b"}, queue="q").prepare({1: (2**70, b"x")})
    tick = app.schedules.add("flaky", prepared, every=HOUR).next_run
    later(app, HOUR)
    later(app, 61)
    assert seen == [({1: (2**70, b"x")}, tick, {"a": "b"}, "q")] * 2


def test_changes_at_run_time(app, note, ticks, call):
    schedules = app.schedules
    added = call(schedules.add, "mine", note.prepare(7), every=HOUR)
    assert call(schedules.list) == [added] and (added.args, added.declared) == ((7,), False)
    assert call(schedules.pause, "mine").next_run is None
    later(app, 2.5 * HOUR)
    assert call(schedules.resume, "mine").next_run == added.next_run + timedelta(hours=2)
    drain(app)
    assert not ticks
    job, again = call(schedules.run_now, "mine"), call(schedules.run_now, "mine")
    assert job == again and job.created and not again.created
    drain(app)
    assert len(ticks) == call(schedules.get, "mine").runs == 1
    assert call(schedules.add, "mine", note.prepare(), cron="@daily").when == "@daily"
    assert (call(schedules.remove, "mine"), call(schedules.remove, "mine")) == (True, False)
    later(app, 2 * DAY)
    assert len(ticks) == 1
    for method in (schedules.get, schedules.pause, schedules.resume, schedules.run_now):
        with pytest.raises(treadle.ScheduleNotFound):
            call(method, "mine")


def test_a_running_worker_takes_up_new_schedules(app, note, ticks):
    with app.worker():
        app.every(0.02, note.prepare("declared"))
        app.schedules.add("added", note.prepare("added"), every=0.02)
        eventually(lambda: {job.args for job in app.jobs("completed")} == {("declared",), ("added",)})


def test_a_pause_outlasts_a_deploy(deploy, ticks):
    old, note = deploy()
    old.schedules.pause(old.every(HOUR, note.prepare(1), name="report"))
    new, note = deploy()
    new.every(60, note.prepare(2), name="report")
    later(new, DAY)
    later(new, DAY)
    (report,) = new.schedules.list()
    assert (report.paused, report.every, report.args, ticks) == (True, 60, (2,), [])


def test_one_deleted_from_the_code_stops_and_is_forgotten(deploy, ticks):
    (old, note), (new, _) = deploy(), deploy()
    name = old.every(HOUR, note.prepare())
    drain(old)
    later(new, HOUR)
    assert not ticks and new.schedules.list() == []
    drain(old)  # a rollback, or another app on the namespace
    assert len(ticks) == 1
    later(new, HOUR)
    later(new, 31 * DAY)
    assert len(ticks) == 1 and ops.run(read_snapshot(new.client.engine, name)).stored is None


def test_one_that_a_live_worker_declares_stays(deploy, ticks):
    (ours, note), (theirs, _) = deploy(), deploy()
    name = ours.every(HOUR, note.prepare())
    with ours.worker(["idle"]):
        eventually(theirs.schedules.list)
        later(theirs, HOUR)
        eventually(lambda: drain(theirs) or ticks)
        for change in (
            lambda: theirs.schedules.remove(name),
            lambda: ours.schedules.add(name, note.prepare(), every=1),
        ):
            with pytest.raises(treadle.InvalidOption, match="declared in code"):
                change()
    assert len(ticks) == 1


def test_the_newest_version_stands_until_its_workers_are_gone(app, deploy):
    (old, old_note), (new, new_note) = deploy(), deploy()
    old.every(DAY, old_note.prepare("old"), name="report")
    new.every(DAY, new_note.prepare("new"), name="report")
    with old.worker(["old"]):
        eventually(app.schedules.list)
        with new.worker(["new"], lease=HOUR):  # A jump of the clock must not make it seem dead.
            eventually(lambda: app.schedules.get("report").args == ("new",))
            advance(app, 31)
            for _ in range(2):
                old_note.using(queue="old").enqueue().result(10)
            assert app.schedules.get("report").args == ("new",)
        advance(app, 31)
        eventually(lambda: app.schedules.get("report").args == ("old",))


def test_more_schedules_than_a_turn_or_a_page_holds(app, note, ticks):
    names = [app.every(HOUR, note.prepare(number)) for number in range(210)]
    assert names[:2] == ["note@every 3600s", "note@every 3600s#2"]
    drain(app)
    later(app, HOUR)
    assert len(ticks) == 210
    assert [(each.name, each.runs) for each in app.schedules.list()] == [(name, 1) for name in sorted(names)]


def test_an_unreadable_schedule_holds_up_no_other(app, note, ticks):
    ops.run(app.client.engine.insert(NewJobs(), SwapSchedule("damaged", None, "{", 1)))
    app.schedules.add("sound", note.prepare(), every=HOUR)
    later(app, HOUR)
    assert len(ticks) == 1 and app.schedules.remove("damaged")


def test_what_makes_no_sense_is_refused(app, note, deploy):
    for problem, attempt in {
        "prepared call": lambda: app.every(1, note),
        "another app": lambda: app.every(1, deploy()[1].prepare()),
        "each tick is a new job": lambda: app.every(1, note.using(id="x").prepare()),
        "64 KiB": lambda: app.every(1, note.prepare("x" * 70_000)),
        "at least 0.01": lambda: app.every(0, note.prepare()),
        "needs overlap": lambda: app.every(1, note.prepare(), catch_up=2),
        "either": lambda: app.schedules.add("x", note.prepare(), cron="@daily", every=1),
        "no time zone": lambda: app.schedules.add("x", note.prepare(), every=1, tz="UTC"),
        "used twice": lambda: [app.every(1, note.prepare(), name="twice") for _ in range(2)],
    }.items():
        with pytest.raises(treadle.InvalidOption, match=problem):
            attempt()


def test_a_schedule_starts_a_whole_workflow_for_each_tick(app, echo, ran):
    flow = treadle.gather([echo.prepare(1), echo.prepare(2)]).then(echo)
    info = app.schedules.add("flow", flow, every=60, overlap=True, catch_up=3)
    assert (info.task, info.jobs) == ("echo", 3)
    advance(app, 181)
    drain(app)
    assert ran.count([1, 2]) == 3
    assert sorted(len(app.job(job.id).workflow()) for job in app.jobs()) == [3] * 9


def test_a_scheduled_workflow_does_not_overlap_itself_until_its_last_job_ends(app, echo):
    app.schedules.add("flow", echo.prepare(1).then(echo.using(queue="slow")), every=60)
    last = app.schedules.run_now("flow")
    advance(app, 61)
    drain(app, queues=["default"])
    assert (app.schedules.run_now("flow"), app.schedules.get("flow").skipped) == (last, 1)
    drain(app)
    assert last.result(0) == 1
    with pytest.raises(treadle.InvalidOption, match="1,000 jobs and links"):
        app.schedules.add("large", treadle.gather(map(echo.prepare, range(600))), every=60)


def test_a_scheduled_workflow_that_has_failed_early_still_does_not_overlap_itself(app, echo, broken):
    app.schedules.add(
        "flow", treadle.gather([broken.prepare(), echo.using(queue="slow").prepare()]), every=60
    )
    last = app.schedules.run_now("flow")
    drain(app, queues=["default"])
    assert (last.info().state, app.schedules.run_now("flow")) == ("failed", last)
    drain(app)
    assert app.schedules.run_now("flow").created
