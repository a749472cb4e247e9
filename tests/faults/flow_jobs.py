"""More tasks for the app in `jobs`: limited, in workflows, with steps and in batches."""

import os
import signal
import time
from dataclasses import dataclass

import treadle
from benchmarks.chaos.ledger import note
from tests.faults.jobs import app, is_open, noted, task, wait_at_gate
from treadle import Limit
from treadle.worker.isolation import pool

RATE, PERIOD = 5, 0.25


@dataclass
class Point:
    x: int


@task(limit=Limit(running=1))
def single(name, gate=None):
    with noted(name) as attempt:
        while gate and not is_open(f"{gate}-{attempt}"):
            time.sleep(0.01)
        time.sleep(0.005)


@task(lane_limit=Limit(ordered=True))
def in_order(name):
    return wait_at_gate(name)


@task(limit=Limit(rate=(RATE, PERIOD)))
def rated():
    """Returns when it began, and when the store handed it out."""
    began = time.time()
    return began, app.job(treadle.current_job().id).info().started_at.timestamp()


app.task(name="rated_in_child", isolate=True, limit=Limit(rate=(1, PERIOD)))(rated.definition.function)
if pool.IN_CHILD:
    time.sleep(float(os.environ.get("CHILD_LOADS_IN", 0)))


@task
def echo(value):
    return value


@task
def point(x: int) -> Point:
    return Point(x)


@task(isolate=True)
def total(points: list[Point], more: int) -> Point:
    return Point(sum(each.x for each in points) + more)


def make(name) -> Point:
    note("step", name)
    return Point(len(name))


@task(isolate=True)
def journey():
    job = treadle.current_job()
    first = job.step("first", make, "first")
    if job.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    job.sleep("rest", 3600)
    return first.x + job.step("second", make, "second").x


@task
def doomed(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    while True:
        treadle.current_job().raise_if_cancelled()
        time.sleep(0.01)


def _save(items):
    note("call", ",".join(items))
    if "poison" in items:
        os.kill(os.getpid(), signal.SIGKILL)
    while "slow" in items:
        treadle.current_job().raise_if_cancelled()
        time.sleep(0.01)
    while "stuck" in items or ("gated" in items and not is_open("gated")):
        time.sleep(0.01)
    for item in items:
        note("saved", item)


app.batch_task(name="save", size=3, every=0, retries=0)(_save)
app.batch_task(name="save_quickly", size=3, every=0, retries=0, timeout=0.3)(_save)
