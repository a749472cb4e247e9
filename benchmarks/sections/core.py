"""A job that does nothing, with a 16-byte argument: its speed, and what it costs the store."""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from benchmarks.cases import DURABLE, NO_ENGINE, Case, Plan
from benchmarks.rows import DISK_SYNC, Row
from benchmarks.yardstick import trials
from benchmarks.yardstick.contest import Contest, rivals
from benchmarks.yardstick.stage import Workload
from benchmarks.yardstick.systems import System, floor, treadle

START, CPU = "enqueue to start, ms", "CPU when jobs trickle in, µs a job"
TIMED_IMPORT = "import time; start = time.perf_counter(); import treadle; print(time.perf_counter() - start)"


def backlog(**workload):
    return partial(trials.backlog, workload=Workload(**workload))


def drain(plan: Plan) -> Iterator[Row]:
    on_redis, least = plan.engine == "redis", floor(plan.engine)
    ours = treadle(plan.engine), treadle(plan.engine, "async")
    judged = {"enqueue": max, "drain": max} | ({"enqueue_cpu": min, "drain_cpu": min} if on_redis else {})
    contest = Contest([*ours, least, *rivals(plan)], backlog(), judged, plan.rounds)
    for each in ours:
        yield contest.row("drain, jobs/s", each, "drain", 2.5 if on_redis else 8)
        yield contest.row("bulk enqueue, jobs/s", each, "enqueue", 2)
    figure = partial(contest.figure, ours[0])
    yield from contest.beside("drain beside Celery, jobs/s", ours[0], "drain", "celery")
    yield Row("drain beside the floor, jobs/s", figure("drain"), "floor", contest.figure(least, "drain"))
    yield Row.limit("bytes a pending job", figure("pending_bytes"), 320)
    if on_redis:
        yield contest.row("store CPU to enqueue in bulk, µs a job", ours[0], "enqueue_cpu", None)
        yield contest.row("store CPU to drain, µs a job", ours[0], "drain_cpu", None)


def shard(plan: Plan) -> Iterator[Row]:
    """In steady state the history is at its cap, so a job is pruned for each that ends. Redis has one core."""
    ours = treadle(plan.engine)
    figure = partial(Contest([ours], backlog(keep=1000), {}, plan.rounds).figure, ours)
    enqueue, drain = figure("enqueue_cpu"), figure("drain_cpu")
    yield Row("store CPU to drain and prune, µs a job", drain, at_most=True)
    yield Row("the most that a shard's core can enqueue, drain and prune, jobs/s", 1e6 / (enqueue + drain))


def one(plan: Plan) -> Iterator[Row]:
    what, trial = "one enqueue at a time, jobs/s", backlog(send="one", cost=100e-6)
    if plan.engine == "sqlite":
        ours, least = treadle("sqlite"), floor("sqlite")
        contest = Contest([ours, least, *rivals(plan)], trial, {"enqueue": max}, plan.rounds)
        yield (row := contest.row(what, ours, "enqueue", 1, DISK_SYNC))
        yield Row(
            "one enqueue beside the floor, jobs/s", row.ours, "floor", contest.figure(least, "enqueue"), 0.8
        )
        return
    for interface, target in {"sync": 0.95, "async": 1.1}.items():
        ours, alike = (
            treadle("redis", interface),
            [peer for peer in rivals(plan) if peer.interface == interface],
        )
        contest = Contest([ours, *alike], trial, {"enqueue": max}, plan.rounds)
        yield replace(
            contest.row(what, ours, "enqueue", target), note="beside peers of the same kind, sync or async"
        )
    yield Row("store CPU to enqueue singly, µs a job", contest.figure(ours, "enqueue_cpu"), interface="async")


def enqueuers(plan: Plan) -> Iterator[Row]:
    ours, alike = treadle(plan.engine, "async"), [peer for peer in rivals(plan) if peer.interface == "async"]
    contest = Contest([ours, *alike], backlog(send="crowd", cost=5e-6), {"enqueue": max}, plan.rounds)
    yield contest.row("50 enqueuers at once, jobs/s", ours, "enqueue", 2.5)


def everyday(what: str, trial: Callable, name: str, most_of_floor: float, plan: Plan) -> Iterator[Row]:
    """A cost on a nearly empty queue. SQLite has no quick peer, so there the target is set by the floor."""
    ours, least, on_redis = treadle(plan.engine), floor(plan.engine), plan.engine == "redis"
    contest = Contest([ours, least, *rivals(plan)], trial, {name: min}, plan.rounds)
    yield (row := contest.row(what, ours, name, 1.1 if on_redis else None))
    target, beside = None if on_redis else most_of_floor, what.replace(",", " beside the floor,")
    yield Row(beside, row.ours, "floor", contest.figure(least, name), target, at_most=True)


def on_postgres(plan: Plan) -> Iterator[Row]:
    """The same rows on PostgreSQL, where every peer is async and there is no floor."""
    sync, ours = treadle("postgres"), treadle("postgres", "async")

    def contest(systems: list[System], trial: Callable, **judged: Callable) -> Contest:
        return Contest([*systems, *rivals(plan)], trial, judged, plan.rounds)

    full = contest([sync, ours], backlog(), enqueue=max, drain=max)
    for each in (sync, ours):
        yield full.row("drain, jobs/s", each, "drain", 2.5)
        yield full.row("bulk enqueue, jobs/s", each, "enqueue", 2)
    yield Row.limit("bytes a pending job", full.figure(sync, "pending_bytes"), 320)
    singly = contest([sync, ours], backlog(send="one", cost=200e-6), enqueue=max)
    for each in (sync, ours):
        yield singly.row("one enqueue at a time, jobs/s", each, "enqueue", 1.1)
    crowd = contest([ours], backlog(send="crowd", cost=20e-6), enqueue=max)
    yield crowd.row("50 enqueuers at once, jobs/s", ours, "enqueue", 8)
    yield contest([sync], trials.start_delay, delay=min).row(START, sync, "delay", 1.1)
    yield contest([sync], trials.steady_cpu, cpu=min).row(CPU, sync, "cpu", 1)


def footprint(plan: Plan) -> Iterator[Row]:
    figures = trials.backlog(treadle(plan.engine), Workload(size=100))
    for state in ("pending", "completed"):
        yield Row(f"bytes a {state} job, with 100 B of arguments", figures[f"{state}_bytes"], at_most=True)


def idle(plan: Plan) -> Iterator[Row]:
    figures = trials.idle(treadle(plan.engine))
    yield Row.limit("an idle worker, MB", figures["memory"], 50)
    yield Row.limit("an idle worker, % of a core", figures["cpu"], 1)


def importing(plan: Plan) -> Iterator[Row]:
    command = [treadle("sqlite").command[0], "-c", TIMED_IMPORT]
    seconds = statistics.median(float(subprocess.check_output(command)) for _ in range(plan.rounds))
    yield Row.limit("import treadle, ms", 1e3 * seconds, 100)


CASES = [
    Case("drain", drain),
    Case("shard", shard, ("redis",)),
    Case("one", one),
    Case("enqueuers", enqueuers, ("redis",)),
    Case("start", partial(everyday, START, trials.start_delay, "delay", 1.15)),
    Case("cpu", partial(everyday, CPU, trials.steady_cpu, "cpu", 2)),
    Case("postgres", on_postgres, ("postgres",)),
    Case("footprint", footprint, (*DURABLE, "postgres")),
    Case("idle", idle, (*DURABLE, "postgres")),
    Case("import", importing, NO_ENGINE),
]
