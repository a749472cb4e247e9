"""Limits on how many jobs run at once, and on how fast they start."""

import re

from msgspec import Struct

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

    def starts_and_period(self) -> tuple[int, float] | tuple[None, None]:
        """Return the rate as a number of starts and a period in seconds, or `(None, None)` if there is no rate."""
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
