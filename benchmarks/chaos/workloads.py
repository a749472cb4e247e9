"""The kinds of work in a chaos run. To cover another feature, add its tasks and one entry here."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import NamedTuple

from benchmarks.chaos import flow_control, hostile, tasks, together
from benchmarks.chaos.evidence import Evidence
from treadle import Job

DELAY = 0.5


class Workload(NamedTuple):
    """`enqueue` makes one job for each name, which the job writes to the ledger; or it returns none at all.

    `violations` is the feature's own invariant, checked on those names beside the ones for all jobs.
    `follow_up` acts on those names once all kinds of work have been enqueued, while the fault strikes.
    """

    share: float
    enqueue: Callable[[list[str]], list[Job]]
    violations: Callable[[Evidence, list[str]], Iterable[str]] = lambda evidence, names: ()
    follow_up: Callable[[list[str]], None] = lambda names: None


def _with(task, *args):
    return lambda names: task.enqueue_many((name, *args) for name in names)


def _misbehaving(ways):
    """Each job takes the next of the pairs of a task and something to do wrong."""
    calls = cycle([(task, how) for task, misdeeds in ways for how in misdeeds])
    return lambda names: [task.enqueue(name, how) for name, (task, how) in zip(names, calls, strict=False)]


def _never_early(evidence: Evidence, names: list[str]) -> Iterable[str]:
    for name in names:
        if any(start.time < evidence.sent[name] + DELAY for start in evidence.starts[name]):
            yield f"{name} started early"


def _failed_first(evidence: Evidence, names: list[str]) -> Iterable[str]:
    return (f"{name} skipped its failure" for name in names if len(evidence.starts[name]) < 2)


WORKLOADS = {
    "thread": Workload(0.45, _with(tasks.in_thread)),
    "async": Workload(0.45, _with(tasks.on_loop)),
    "slow-thread": Workload(0.01, _with(tasks.in_thread, 0.4)),
    "slow-async": Workload(0.01, _with(tasks.on_loop, 0.4)),
    "large": Workload(0.01, _with(tasks.in_thread, 0, bytes(5000))),
    "urgent": Workload(0.02, _with(tasks.in_thread.using(priority=5))),
    "delayed": Workload(0.04, _with(tasks.in_thread.using(delay=DELAY)), _never_early),
    "retried": Workload(0.01, _with(tasks.fails_once), _failed_first),
    "hostile": Workload(0.005, _misbehaving(tasks.HOSTILE), _failed_first),
    "hostile-isolated": Workload(
        0.001, _misbehaving([(tasks.hostile_isolated, hostile.PLAIN)]), _failed_first
    ),
    "limited": Workload(0.01, _with(tasks.limited, 0.01), flow_control.within_running_limit),
    "rated": Workload(0.01, _with(tasks.rated), flow_control.within_rate),
    "ordered": Workload(0.01, flow_control.enqueue_in_lanes, flow_control.lanes_in_order),
    "unique": Workload(0.005, flow_control.request_refreshes, flow_control.no_refresh_dropped_or_doubled),
    "workflow": Workload(0.01, flow_control.enqueue_workflows, flow_control.joins_came_last),
    "signalled": Workload(
        0.002, together.enqueue_listeners, together.signals_heard_in_order, together.send_signals
    ),
    "caller": Workload(0.002, together.enqueue_callers, together.one_child_a_call),
    "tag": Workload(0.002, together.enqueue_tags, together.then_came_last),
}
