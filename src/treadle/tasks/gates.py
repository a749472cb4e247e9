"""Turns what a task declares into the terms on which an engine may hand out its jobs."""

from treadle.engines.records import MICRO, Gate, Quota
from treadle.policy.throttling import Limit
from treadle.tasks.registry import Definition


def gate_of(task: Definition, margin: float, *, burst: bool) -> Gate | None:
    """Return the task's gate, or None if its jobs may be claimed freely.

    Each start counts against the task's rates for `margin` seconds longer than their periods.
    """
    limits = task.limits
    limit = _quota(limits.quota, task.limit, margin) if task.limit else None
    lanes = {lane: _quota(limits.lane_quota, own, margin) for lane, own in task.lanes.items()}
    lane_limit = Quota(limits.lane_quota) if lanes else None
    if task.lane_limit:
        lane_limit = _quota(limits.lane_quota, task.lane_limit, margin)
    # A lane's limit on running jobs allows prefetch, since claiming its job a little early delays no other lane.
    limited = limit or any(quota and quota.rate for quota in (lane_limit, *lanes.values()))
    gate = Gate(
        no_prefetch=bool(task.no_prefetch or task.isolate or task.singleton or task.batch or limited),
        limit=limit,
        lane_limit=lane_limit,
        batch=task.batch.size if task.batch else None,
        every=round(task.batch.every * MICRO) if task.batch and not burst else 0,
        lanes=lanes,
    )
    return None if gate == Gate() else gate


def _quota(name: str, limit: Limit, margin: float) -> Quota:
    starts, period = limit.starts_and_period()
    running = 1 if limit.ordered else limit.running
    return Quota(name, running, starts, round((period + margin) * MICRO) if period else None, limit.ordered)
