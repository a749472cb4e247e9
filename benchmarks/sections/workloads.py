"""Workloads that nothing was tuned to, beside the best peer at each."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.cases import Case, Plan
from benchmarks.rows import COPYING, ROUND_TRIP, Row
from benchmarks.yardstick import trials
from benchmarks.yardstick.contest import Contest, rivals
from benchmarks.yardstick.stage import Workload
from benchmarks.yardstick.systems import System, treadle

KIB, MIB = 2**10, 2**20
QUEUE_BOUND = 50_000  # jobs a second: more than any peer drains of jobs that do nothing


def compete(
    name: str, workload: Workload, plan: Plan, trial: Callable, *judged: str
) -> tuple[Contest, System]:
    ours = treadle(plan.engine, workload.kind or "sync")
    peers = [peer for peer in rivals(plan) if peer.lacks is not None]
    able = [peer for peer in peers if name not in peer.lacks]
    contest = Contest(
        [ours, *able], partial(trial, workload=workload), dict.fromkeys(judged, max), plan.rounds
    )
    contest.notes |= {peer.name: peer.lacks[name] for peer in peers if peer not in able}
    return contest, ours


def queue_bound(name: str, title: str, workload: Workload, plan: Plan) -> Iterator[Row]:
    contest, ours = compete(name, workload, plan, trials.backlog, "enqueue", "drain")
    target = 2 if plan.engine == "redis" and name in ("1KiB", "10KiB") else 1
    bound = COPYING if workload.size >= trials.LARGE else ""
    yield contest.row(f"{title}: bulk enqueue, jobs/s", ours, "enqueue", target, bound)
    yield contest.row(f"{title}: drain, jobs/s", ours, "drain", 1 if bound else 2, bound)


def job_bound(name: str, title: str, workload: Workload, plan: Plan) -> Iterator[Row]:
    """The ceiling is every slot running jobs end to end, each for as long as one takes alone."""
    contest, ours = compete(name, workload, plan, trials.backlog, "drain")
    ceiling = workload.slots * workload.workers / contest.figure(ours, "alone")
    # Where the ceiling leaves a job only a few microseconds, a queue's own work bounds the drain before it.
    target = 2 if ceiling > QUEUE_BOUND else 1
    yield (row := contest.row(f"{title}: drain, jobs/s", ours, "drain", target))
    what = f"{title}: drain beside its ceiling"
    yield Row(what, row.ours, "ceiling", ceiling, 0.9, interface=ours.interface)


def end_to_end(name: str, title: str, workload: Workload, plan: Plan, target: float = 2) -> Iterator[Row]:
    contest, ours = compete(name, workload, plan, trials.live, "rate")
    yield contest.row(f"{title}, jobs/s", ours, "rate", target)


def one_at_a_time(name: str, title: str, workload: Workload, plan: Plan) -> Iterator[Row]:
    contest, ours = compete(name, workload, plan, trials.backlog, "enqueue")
    yield contest.row(f"{title}: one enqueue at a time, jobs/s", ours, "enqueue", 1, ROUND_TRIP)


ON_BOTH = {
    "100B": (queue_bound, "100 B arguments", Workload(size=100)),
    "1KiB": (queue_bound, "1 KiB arguments", Workload(size=KIB, cost=4e-6)),
    "10KiB": (queue_bound, "10 KiB arguments", Workload(size=10 * KIB, cost=30e-6)),
    "1MiB": (queue_bound, "1 MiB arguments", Workload(size=MIB, cost=5e-3)),
    "10MiB": (queue_bound, "10 MiB arguments", Workload(size=10 * MIB, cost=50e-3)),
    "dataclasses": (queue_bound, "nested dataclasses", Workload("dataclass", cost=6e-6)),
    "pydantic": (queue_bound, "nested pydantic models", Workload("pydantic", cost=8e-6)),
    "tasks": (queue_bound, "200 tasks", Workload(tasks=200, cost=4e-6)),
    "queues": (queue_bound, "200 queues", Workload(queues=200, cost=8e-6)),
    "priorities": (
        queue_bound,
        "random priorities (peers that have them)",
        Workload(priorities=1000, cost=8e-6),
    ),
    "failures": (queue_bound, "half of the jobs fail and are retried", Workload("flaky", cost=20e-6)),
    "sleep-async": (job_bound, "10 ms sleeps, 1,000 slots", Workload("sleep", kind="async", slots=1000)),
    "sleep-threads": (
        job_bound,
        "10 ms sleeps, 64 threads",
        Workload("sleep", kind="sync", slots=64, cost=150e-6),
    ),
    "cpu": (
        job_bound,
        "CPU-bound, 2 processes",
        Workload("compute", kind="sync", slots=1, workers=2, cost=5e-4),
    ),
    "results": (end_to_end, "results awaited one by one", Workload("answer", "results", cost=1e-3)),
}
ON_REDIS = {
    "2ms": (queue_bound, "Redis 2 ms away", Workload(slow_link=True, cost=5e-6)),
    "2ms-one": (one_at_a_time, "Redis 2 ms away", Workload(send="one", slow_link=True, cost=4e-3)),
}
CASES = [
    Case(name, partial(rows, name, title, workload), engines)
    for table, engines in ((ON_BOTH, ("sqlite", "redis")), (ON_REDIS, ("redis",)))
    for name, (rows, title, workload) in table.items()
]
