"""Turns what a task declares into the terms on which an engine may hand out its jobs."""

import math

from treadle.engines.records import MICRO, Gate, Quota
from treadle.policy.limits import Limit
from treadle.tasks.registry import Definition

# A job starts a little after its claim. The margin keeps a late start and a prompt one a whole period apart.
_LONGEST_MARGIN = {False: 0.03, True: 60}  # by `isolate`: a child process may have to be loaded first


def gate_of(task: Definition, *, burst: bool) -> Gate | None:
    limit, lane_limit = _quota("task", task, task.limit), _quota("lane", task, task.lane_limit)
    gate = Gate(
        # A lane's only slot may be taken a few milliseconds early: that delays no other lane.
        unhurried=bool(
            task.isolate or task.standing or task.batch or limit or (lane_limit and lane_limit.rate)
        ),
        limit=limit,
        lane_limit=lane_limit,
        batch=task.batch.size if task.batch else None,
        every=round(task.batch.every * MICRO) if task.batch and not burst else 0,
    )
    return None if gate == Gate() else gate


def describe_limits(task: Definition) -> str:
    limits = {"": task.limit, "each lane: ": task.lane_limit}
    return "; ".join(f"{scope}{limit}" for scope, limit in limits.items() if limit)


def start_within(task: Definition) -> float:
    """How soon after its claim a job must start, if it is to keep to its rates."""
    periods = (limit.starts_and_period()[1] for limit in (task.limit, task.lane_limit) if limit)
    return min((_margin(task, period) for period in periods if period), default=math.inf)


def _margin(task: Definition, period: float) -> float:
    return min(_LONGEST_MARGIN[bool(task.isolate)], period / 10)


def _quota(kind: str, task: Definition, limit: Limit | None) -> Quota | None:
    if limit is None:
        return None
    starts, period = limit.starts_and_period()
    return Quota(
        f"shared {kind} {limit.name}" if limit.name else f"{kind} {task.name}",
        1 if limit.ordered else limit.running,
        starts,
        round((period + _margin(task, period)) * MICRO) if period else None,
        limit.ordered,
    )
