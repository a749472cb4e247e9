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

STORES = (*DURABLE, "postgres")
ONE = "one enqueue at a time, jobs/s"
START, CPU = "enqueue to start, ms", "CPU when jobs trickle in, µs a job"
START_TARGETS = {"sqlite": 1.15, "redis": 1.1, "postgres": 1.1}
CPU_TARGETS = {"sqlite": 2, "redis": 1.1, "postgres": 1}
TIMED_IMPORT = "import time; start = time.perf_counter(); import treadle; print(time.perf_counter() - start)"


def backlog(**workload):
    return partial(trials.backlog, workload=Workload(**workload))


def others(plan: Plan) -> list[System]:
    """The floor, on the engines that have one, and the peers."""
    return [*([floor(plan.engine)] if plan.engine in DURABLE else []), *rivals(plan)]


def beside_floor(contest: Contest, row: Row, name: str, target: float | None = None) -> Iterator[Row]:
    """The same figure beside the floor's, if that has run."""
    for least in contest.floors:
        what = row.what.replace(",", " beside the floor,")
        yield Row(what, row.ours, "floor", contest.figure(least, name), target, at_most=row.at_most)


def drain(plan: Plan) -> Iterator[Row]:
    on_redis, ours = plan.engine == "redis", (treadle(plan.engine), treadle(plan.engine, "async"))
    judged = {"enqueue": max, "drain": max} | ({"enqueue_cpu": min, "drain_cpu": min} if on_redis else {})
    contest = Contest([*ours, *others(plan)], backlog(), judged, plan.rounds)
    for each in ours:
        yield contest.row("drain, jobs/s", each, "drain", 8 if plan.engine == "sqlite" else 2.5)
        yield contest.row("bulk enqueue, jobs/s", each, "enqueue", 2)
    yield from contest.beside("drain beside Celery, jobs/s", ours[0], "drain", "celery")
    yield from beside_floor(contest, contest.row("drain, jobs/s", ours[0], "drain", None), "drain")
    yield Row.limit("bytes a pending job", contest.figure(ours[0], "pending_bytes"), 320)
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


def one_on_redis(plan: Plan) -> Iterator[Row]:
    for interface, target in {"sync": 0.95, "async": 1.1}.items():
        ours, alike = (
            treadle("redis", interface),
            [peer for peer in rivals(plan) if peer.interface == interface],
        )
        contest = Contest([ours, *alike], backlog(send="one", cost=100e-6), {"enqueue": max}, plan.rounds)
        yield replace(
            contest.row(ONE, ours, "enqueue", target), note="beside peers of the same kind, sync or async"
        )
    yield Row("store CPU to enqueue singly, µs a job", contest.figure(ours, "enqueue_cpu"), interface="async")


def one_on_sqlite(plan: Plan) -> Iterator[Row]:
    ours = treadle("sqlite")
    contest = Contest([ours, *others(plan)], backlog(send="one", cost=100e-6), {"enqueue": max}, plan.rounds)
    yield (row := contest.row(ONE, ours, "enqueue", 1, DISK_SYNC))
    yield from beside_floor(contest, row, "enqueue", 0.8)


def one_on_postgres(plan: Plan) -> Iterator[Row]:
    """Every peer is async, so both interfaces stand beside the same ones."""
    ours = treadle("postgres"), treadle("postgres", "async")
    contest = Contest([*ours, *rivals(plan)], backlog(send="one", cost=200e-6), {"enqueue": max}, plan.rounds)
    for each in ours:
        yield contest.row(ONE, each, "enqueue", 1.1)


def enqueuers(plan: Plan) -> Iterator[Row]:
    ours, alike = treadle(plan.engine, "async"), [peer for peer in rivals(plan) if peer.interface == "async"]
    cost, target = {"redis": (5e-6, 2.5), "postgres": (20e-6, 8)}[plan.engine]
    contest = Contest([ours, *alike], backlog(send="crowd", cost=cost), {"enqueue": max}, plan.rounds)
    yield contest.row("50 enqueuers at once, jobs/s", ours, "enqueue", target)


def everyday(what: str, trial: Callable, name: str, targets: dict[str, float], plan: Plan) -> Iterator[Row]:
    """A cost on a nearly empty queue. SQLite has no quick peer, so there the target is set by the floor."""
    ours, target, by_floor = treadle(plan.engine), targets[plan.engine], plan.engine == "sqlite"
    contest = Contest([ours, *others(plan)], trial, {name: min}, plan.rounds)
    yield (row := contest.row(what, ours, name, None if by_floor else target))
    yield from beside_floor(contest, row, name, target if by_floor else None)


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
    Case("drain", drain, STORES),
    Case("shard", shard, ("redis",)),
    Case("one", one_on_sqlite, ("sqlite",)),
    Case("one", one_on_redis, ("redis",)),
    Case("one", one_on_postgres, ("postgres",)),
    Case("enqueuers", enqueuers, ("redis", "postgres")),
    Case("start", partial(everyday, START, trials.start_delay, "delay", START_TARGETS), STORES),
    Case("cpu", partial(everyday, CPU, trials.steady_cpu, "cpu", CPU_TARGETS), STORES),
    Case("footprint", footprint, STORES),
    Case("idle", idle, STORES),
    Case("import", importing, NO_ENGINE),
]
