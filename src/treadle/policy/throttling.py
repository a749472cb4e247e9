"""Limits on how many jobs run at once, and on how fast they start."""

import re
from typing import TypeAlias

from msgspec import Struct, structs

from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration

_MAX_RATE = 1_000_000  # every start in the period is remembered
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_RATE = re.compile(r"(\d+) ?/ ?(\d+(?:\.\d+)?)? ?(ms|s|sec|second|m|min|minute|h|hr|hour|d|day)s?")


class Limit(Struct, frozen=True, kw_only=True):
    """A bound on how many of a task's jobs run at once, or how fast they start, across all workers.

    Pass it to `@app.task` as `limit` or `lane_limit`. `rate` is like "100/s", "5/10m" or `(count, period)`. Tasks
    whose limits have the same `name` share one limit. An `ordered` lane runs one job at a time, and waits while
    that job retries.
    """

    running: int | None = None
    rate: str | tuple[int, Duration] | None = None
    name: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        if self.running is None and self.rate is None and not self.ordered:
            raise InvalidOption("A Limit needs running=, rate= or both.")
        if self.running is not None:
            limits.whole("running", self.running, 1)
        if self.ordered and self.running not in (None, 1):
            raise InvalidOption("An ordered lane runs one job at a time, so running must be 1.")
        if self.name is not None:
            limits.name("A Limit's name", self.name)
        self.starts_and_period()

    def __str__(self) -> str:
        starts, period = self.starts_and_period()
        parts = {
            f"{self.running} running": self.running,
            f"{starts} in {period or 0:g} s": starts,
            "ordered": self.ordered,
            f"shared as {self.name}": self.name,
        }
        return ", ".join(text for text, given in parts.items() if given)

    @property
    def rate_as_text(self) -> str | None:
        """The rate in the form that JSON and a command line can carry. It is internal."""
        starts, period = self.starts_and_period()
        return self.rate if self.rate is None or isinstance(self.rate, str) else f"{starts}/{period:f}s"

    def starts_and_period(self) -> tuple[int, float] | tuple[None, None]:
        """Return the rate as a number of starts and a period in seconds, or `(None, None)` if there is no rate.

        It is internal.
        """
        match self.rate:
            case None:
                return None, None
            case (starts, period):
                pass
            case str() if found := _RATE.fullmatch(self.rate.strip().lower()):
                unit = _UNITS.get(found[3]) or _UNITS[found[3][0]]
                starts, period = int(found[1]), float(found[2] or 1) * unit
            case _:
                raise limits.refuse("rate", "like '100/s', '5/10m' or (count, period)", self.rate)
        count = limits.whole("A rate's count", starts, 1, _MAX_RATE)
        return count, limits.seconds("A rate's period", period, positive=True)


Overrides: TypeAlias = dict[str, dict[str, Limit]]
"""The limits that operators have set, by the name of a task or a shared limit, and then by lane or OVERALL."""

OVERALL = ""


class TaskLimits(Struct, frozen=True, omit_defaults=True):
    """All the limits of one task. `lanes` has those that an operator has set for single lanes.

    `batch` is the size of its batches, and the seconds for which it lets one fill.
    """

    task: str
    limit: Limit | None = None
    lane_limit: Limit | None = None
    lanes: dict[str, Limit] = {}
    batch: tuple[int, float] | None = None

    def __str__(self) -> str:
        parts = {"": self.limit, "each lane: ": self.lane_limit, "lanes with an override: ": len(self.lanes)}
        return "; ".join(f"{scope}{limit}" for scope, limit in parts.items() if limit)

    @property
    def has_ordered_lanes(self) -> bool:
        return bool(self.lane_limit and self.lane_limit.ordered)

    def for_lane(self, lane: str | None) -> Limit | None:
        return self.lanes.get(lane or "", self.lane_limit)

    def name_of(self, limit: Limit | None) -> str:
        """Return the name under which `limit` or `lane_limit` is overridden."""
        return (limit and limit.name) or self.task

    @property
    def overall_names(self) -> dict[str, Limit | None]:
        """The limits that can be overridden without naming a lane, by name. A shared `lane_limit` is one of them."""
        shared = {self.lane_limit.name: self.lane_limit} if self.lane_limit and self.lane_limit.name else {}
        return shared | {self.name_of(self.limit): self.limit}

    def overridden(self, overrides: Overrides) -> "TaskLimits":
        """Return the limits that are in force."""
        name, lanes_name = self.name_of(self.limit), self.name_of(self.lane_limit)
        limit = _amended(self.limit, overrides.get(name, {}).get(OVERALL))
        by_lane = dict(overrides.get(lanes_name, {}))
        every_lane = by_lane.pop(OVERALL, None)
        is_shared = lanes_name != name and lanes_name in self.overall_names
        lane_limit = _amended(self.lane_limit, every_lane if is_shared else None)
        lanes = {lane: _amended(lane_limit, each) or each for lane, each in by_lane.items()}
        return structs.replace(self, limit=limit, lane_limit=lane_limit, lanes=lanes)

    @property
    def quota(self) -> str:
        """The name under which a store counts `limit`."""
        return self._quota("task", self.limit)

    @property
    def lane_quota(self) -> str:
        """The name under which a store counts a lane's limit, if a tab and the lane are added."""
        return self._quota("lane", self.lane_limit)

    def quota_of_lane(self, lane: str | None) -> str:
        return f"{self.lane_quota}\t{lane or ''}"

    def _quota(self, kind: str, limit: Limit | None) -> str:
        return f"shared {kind} {limit.name}" if limit and limit.name else f"{kind} {self.task}"


def _amended(declared: Limit | None, override: Limit | None) -> Limit | None:
    """Apply an override. What it leaves out stays as declared, so that to slow a task never lifts its other bound."""
    if declared is None or override is None:
        return declared or override
    running = None if declared.ordered else override.running or declared.running
    return structs.replace(declared, running=running, rate=override.rate or declared.rate)
