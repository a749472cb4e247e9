"""Turns what a task declares into the terms on which an engine may hand out its jobs."""

from treadle.engines.records import MICRO, Gate, Quota
from treadle.policy.throttling import Limit
from treadle.tasks.registry import Definition


def gate_of(task: Definition, margin: float, *, burst: bool) -> Gate | None:
    """Return the task's gate, or None if its jobs may be claimed freely.

    Each start counts against the task's rates for `margin` seconds longer than their periods.
    """
    limit = _quota("task", task, task.limit, margin)
    lane_limit = _quota("lane", task, task.lane_limit, margin)
    # A lane's limit on running jobs allows prefetch, since claiming its job a little early delays no other lane.
    limited = limit or (lane_limit and lane_limit.rate)
    gate = Gate(
        no_prefetch=bool(task.no_prefetch or task.isolate or task.singleton or task.batch or limited),
        limit=limit,
        lane_limit=lane_limit,
        batch=task.batch.size if task.batch else None,
        every=round(task.batch.every * MICRO) if task.batch and not burst else 0,
    )
    return None if gate == Gate() else gate


def describe_limits(task: Definition) -> str:
    """Return the task's limits as text, for the listing of queues."""
    limits = {"": task.limit, "each lane: ": task.lane_limit}
    return "; ".join(f"{scope}{limit}" for scope, limit in limits.items() if limit)


def _quota(kind: str, task: Definition, limit: Limit | None, margin: float) -> Quota | None:
    if limit is None:
        return None
    starts, period = limit.starts_and_period()
    return Quota(
        f"shared {kind} {limit.name}" if limit.name else f"{kind} {task.name}",
        1 if limit.ordered else limit.running,
        starts,
        round((period + margin) * MICRO) if period else None,
        limit.ordered,
    )
