"""Turns what a task declares into the terms on which an engine may hand out its jobs."""

from treadle.engines.records import MICRO, Gate, Quota
from treadle.policy.limits import Limit
from treadle.tasks.registry import Definition

# A job starts a little after its claim. The margin keeps a late start and a prompt one a whole period apart.
_LONGEST_MARGIN = 0.03


def gate_of(task: Definition, *, burst: bool) -> Gate | None:
    limit, lane_limit = _quota("task", task.name, task.limit), _quota("lane", task.name, task.lane_limit)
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


def _quota(kind: str, task: str, limit: Limit | None) -> Quota | None:
    if limit is None:
        return None
    starts, period = limit.starts_and_period()
    return Quota(
        f"shared {kind} {limit.name}" if limit.name else f"{kind} {task}",
        1 if limit.ordered else limit.running,
        starts,
        round((period + min(_LONGEST_MARGIN, period / 10)) * MICRO) if period else None,
        limit.ordered,
    )
