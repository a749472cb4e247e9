"""Schedules beside workers whose clocks are wrong, and workers that are paused across a tick."""

import time
from datetime import timedelta

import pytest

from tests.faults.sites import PATIENCE
from tests.support import advance, eventually

HOUR = 3600
WORKER = """
import time
wall, wall_ns = time.time, time.time_ns
time.time, time.time_ns = lambda: wall() + {skew}, lambda: wall_ns() + {skew} * 10**9

import treadle
from tests.faults.jobs import app

tick = app.task(name="tick")(lambda: treadle.current_job().scheduled_for)
app.{rule}, tick.prepare(), name="beat", overlap=True)
app.worker(lease={lease}).run()
"""


def start(site, rule=f"every({HOUR}", skew=0, lease=10):
    machine = site.python("-c", WORKER.format(skew=skew, rule=rule, lease=lease))
    eventually(lambda: site.app.schedules.list() and len(site.app.workers()) == len(site.machines), PATIENCE)
    return machine


def ticks(site, count):
    """Once that many have run, and a later job too, which shows that a worker has looked again since."""
    eventually(lambda: site.app.jobs("completed", "tick").total >= count, PATIENCE)
    site.enqueue("nap", "probe", 0).result(PATIENCE)
    return [job.result for job in site.app.jobs(task="tick", order="asc")]


@pytest.mark.parametrize(("skew", "rule"), [(50 * HOUR, f"every({HOUR}"), (-50 * HOUR, "cron('@hourly'")])
def test_ticks_follow_the_stores_clock_and_not_the_workers(each_site, skew, rule):
    site = each_site
    advance(site.app, HOUR - time.time() % HOUR + 60)  # so that no hour begins during the test
    now = site.enqueue("unknown").info().created_at
    start(site, rule, skew)
    first = site.app.schedules.get("beat").next_run
    assert now < first < now + timedelta(hours=1, seconds=PATIENCE) and ticks(site, 0) == []
    advance(site.app, HOUR)
    assert ticks(site, 1) == [first]
    start(site, rule, -skew)
    advance(site.app, HOUR)
    assert ticks(site, 2) == [first, first + timedelta(hours=1)]


def test_a_worker_that_is_paused_across_ticks_catches_up_once(each_site):
    site = each_site
    sleeper = start(site)
    first = site.app.schedules.get("beat").next_run
    with site.paused(sleeper):
        advance(site.app, 3 * HOUR)
    assert ticks(site, 1) == [first + timedelta(hours=2)]


def test_a_paused_worker_neither_holds_up_a_tick_nor_repeats_it(each_site):
    site = each_site
    sleeper, other = start(site, lease=1), start(site, lease=1)
    first = site.app.schedules.get("beat").next_run
    with site.paused(sleeper):
        advance(site.app, HOUR)
        assert ticks(site, 1) == [first]
    with site.paused(other):
        assert ticks(site, 1) == [first]
        advance(site.app, HOUR)
        assert ticks(site, 2) == [first, first + timedelta(hours=1)]
