"""Keeps rate limits true for the moment when a task's function begins.

The store counts a start when it hands out the job, and the function begins a little later. So each start counts for a
margin longer than the rate's period, and a job may begin only within that margin. One that is later goes back, the
store forgets its start, and the worker asks for a wider margin next time.
"""

import math
import time

from msgspec import Struct

from treadle.engines.records import MICRO, Gate
from treadle.tasks.registry import Definition

_LEAST_MARGIN = 0.03
_WIDEN_BY, _NARROW_BY = 4, 0.9


class CountedStart(Struct):
    """A start that the store has counted against a task's rates."""

    asked_at: float  # when the claim was sent, which is no later than when the start was counted
    margin: float
    # Each rate's name in the store, and for how many microseconds the start counts.
    quotas: list[tuple[str, int]]
    delay: float = 0  # from `asked_at` until the function was about to begin

    @classmethod
    def of(cls, task: Definition, gate: Gate, lane: str | None, asked_at: float) -> "CountedStart | None":
        """The start of a job that was claimed under this gate, or None if no rate has counted it."""
        quotas, margin = [], 0.0
        for limit, quota, suffix in (
            (task.limit, gate.limit, ""),
            (
                task.lanes.get(lane or "", task.lane_limit),
                gate.lanes.get(lane or "", gate.lane_limit),
                f"\t{lane or ''}",
            ),
        ):
            if limit and quota and quota.period:
                quotas.append((quota.name + suffix, quota.period))
                margin = quota.period / MICRO - (limit.starts_and_period()[1] or 0)
        return cls(asked_at, margin, quotas) if quotas else None

    def measure_delay(self) -> None:
        self.delay = time.monotonic() - self.asked_at

    @property
    def late(self) -> bool:
        return self.delay > self.margin


class Margins(dict[str, float]):
    """The margin that the worker asks for now, for each task that has a rate."""

    def __init__(self) -> None:
        self._least: dict[str, float] = {}
        self._changed: set[str] = set()

    def take_changes(self) -> set[str]:
        """The tasks whose margins have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def declare(self, task: Definition) -> None:
        if least := _least_margin(task):
            self._least[task.name] = least
            self[task.name] = max(least, self.get(task.name, 0))
        else:
            self.pop(task.name, None)

    def learn_from(self, task: Definition, start: CountedStart) -> None:
        """Fit the margin to this start's delay. One long stall widens it by only a step, since that rarely repeats."""
        if start.late:
            margin = min(_WIDEN_BY * start.margin, 2 * start.delay)
        else:
            margin = max(
                self._least.get(task.name, 0), _NARROW_BY * start.margin, min(start.margin, 2 * start.delay)
            )
        if start.delay and not math.isclose(margin, self.get(task.name, margin), abs_tol=1e-5):
            self[task.name] = margin
            self._changed.add(task.name)


def _least_margin(task: Definition) -> float:
    """The margin of a worker that starts its jobs promptly. It is 0 for a task that has no rate."""
    periods = (
        limit.starts_and_period()[1] for limit in (task.limit, task.lane_limit, *task.lanes.values()) if limit
    )
    return min((min(_LEAST_MARGIN, period / 10) for period in periods if period), default=0)
