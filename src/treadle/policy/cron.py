"""When a schedule ticks. Times are whole microseconds since 1970."""

import heapq
import re
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import takewhile, tee
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from treadle.model import limits
from treadle.model.errors import InvalidOption

_SECOND = 1_000_000
_SHORTEST_INTERVAL = 0.01
_YEARS_AHEAD = 50
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_RANGE = re.compile(r"(\w+)-(\w+)(?:/([1-9]\d?))?", re.ASCII)


class Every(Struct, frozen=True, tag="every"):
    """A rule that ticks at a fixed interval, given in microseconds."""

    interval: int

    @classmethod
    def checked(cls, interval: object) -> "Every":
        if (seconds := limits.seconds("The interval", interval)) < _SHORTEST_INTERVAL:
            raise limits.refuse("The interval", f"at least {_SHORTEST_INTERVAL} seconds", interval)
        return cls(round(seconds * _SECOND))

    def __str__(self) -> str:
        return f"every {self.interval / _SECOND:.15g}s"

    def after(self, moment: int, origin: int) -> Iterator[int]:
        """Yield the ticks later than `moment`, which are whole intervals away from `origin`."""
        return iter(range(moment + self.interval - (moment - origin) % self.interval, 2**63, self.interval))


class Cron(Struct, frozen=True, tag="cron"):
    """A rule that ticks when a cron expression matches the clock in a time zone.

    cronsim only matches wall-clock times. Changes of the clock, such as for summer time, are handled in this
    module.
    """

    expression: str
    zone: str

    @classmethod
    def checked(cls, expression: object, tz: object, now: int) -> "Cron":
        words = expression.split() if isinstance(expression, str) else None
        rule = cls(limits.name("A cron expression", " ".join(words) if words else expression), _zone_name(tz))
        try:
            if next(rule.after(now, now), None):
                return rule
            problem = "it matches no time"
        except CronSimError as error:
            problem = str(error).lower()
        raise InvalidOption(
            f"The cron expression {rule.expression!r} is wrong: {problem}. "
            "Its fields are minute, hour, day of month, month and day of week, after an optional second."
        )

    def __str__(self) -> str:
        return self.expression if self.zone == "UTC" else f"{self.expression} {self.zone}"

    def after(self, moment: int, origin: int) -> Iterator[int]:
        """Yield the ticks later than `moment`."""
        expression = _for_cronsim(self.expression)
        seconds = sorted(CronSim(expression, datetime.min).seconds)
        for minute in _minutes(expression.split()[-5:], ZoneInfo(self.zone), moment // _SECOND - 60):
            for second in seconds:
                if (tick := (minute + second) * _SECOND) > moment:
                    yield (moment := tick)


Rule: TypeAlias = Cron | Every


def latest_ticks(rule: Rule, first: int, now: int, count: int) -> list[int]:
    """Return the last `count` ticks from `first` to `now`.

    It looks back over a window that doubles each time, so a long outage costs little.
    """
    window = _SECOND
    while True:
        start = max(first - 1, now - window)
        found = deque(takewhile(now.__ge__, rule.after(start, first)), count)
        if len(found) == count or start < first:
            return list(found)
        window *= 2


def _for_cronsim(expression: str) -> str:
    """Rewrite what cronsim does not know: nicknames, and ranges that pass the end of the week or the year."""
    fields = _NICKNAMES.get(expression.lower(), expression).upper().split()
    if len(fields) >= 5:
        fields[-2] = ",".join(_unwrapped(term, _MONTHS) for term in fields[-2].split(","))
        fields[-1] = ",".join(_unwrapped(term, _WEEKDAYS) for term in fields[-1].split(","))
    return " ".join(fields)


def _unwrapped(term: str, names: tuple[str, ...]) -> str:
    """Turn a range that wraps around, such as SAT-SUN or NOV-FEB, into a list.

    A numeric range such as 5-1 may be a mistake, so it is left for cronsim to refuse.
    """
    if not (found := _RANGE.fullmatch(term)):
        return term
    first, last, step = found.groups("1")
    if first in names and last in names:
        start = names.index(first)
        cycle = names[start:] + names[:start]
        return ",".join(cycle[: cycle.index(last) + 1 : int(step)])
    if names is _WEEKDAYS and last in ("0", "SUN") and first not in ("0", "SUN"):
        return f"{first}-7/{step}"  # Sunday is both 0 and 7
    return term


def _minutes(fields: list[str], zone: tzinfo, start: int) -> Iterator[int]:
    """Yield the matching minutes in Unix seconds, in order, from `start` or a little before it. Some are repeated.

    As in Debian's cron, a fixed time of day runs once whatever the clock does, and a wildcard in the minute or
    hour follows real time: through both passes of a repeated hour, and not in a skipped one.
    """
    local = datetime.fromtimestamp(start, zone)
    repeated = timedelta(seconds=local.replace(fold=1).timestamp() - start)
    matches = CronSim(" ".join(fields), local.replace(tzinfo=None) - repeated)
    walls = takewhile(lambda wall: wall.year <= local.year + _YEARS_AHEAD, matches)
    if not (fields[0].startswith("*") or fields[1].startswith("*")):
        return (_first_showing(wall, zone) for wall in walls)
    one, other = tee(passes for wall in walls if (passes := _passes(wall, zone)))
    return heapq.merge((early for early, _ in one), (late for _, late in other))


def _passes(wall: datetime, zone: tzinfo) -> tuple[int, int] | None:
    """Return the first and the last moment at which the clock shows this time, or None if the clock skips it."""
    early, late = (int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return (early, late) if early <= late else None


def _first_showing(wall: datetime, zone: tzinfo) -> int:
    while not (passes := _passes(wall, zone)):
        wall += timedelta(minutes=1)
    return passes[0]


def _zone_name(tz: object) -> str:
    name = "UTC" if tz is UTC else tz.key if isinstance(tz, ZoneInfo) else tz
    try:
        return ZoneInfo(limits.name("tz", name)).key
    except (KeyError, ValueError, OSError):
        raise limits.refuse("tz", "the name of a time zone, such as 'Europe/Berlin'", tz) from None
