"""The options of `using`, checked and turned into a placement."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from msgspec import structs

from treadle.codec.signature import Options
from treadle.engines.records import MICRO, Conflict, Placement, line_of, split_line
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration

_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST = datetime(2200, 1, 1, tzinfo=UTC)


class Using(TypedDict, total=False):
    """None leaves an option as it was."""

    queue: str | None
    priority: int | None
    delay: Duration | None
    at: datetime | None
    id: str | None
    on_conflict: Conflict | None
    headers: Mapping[str, str] | None
    retries: int | None
    timeout: Duration | None


def micros(option: str, duration: object) -> int:
    return round(limits.seconds(option, duration) * MICRO)


def apply(using: Using, placement: Placement, options: Options) -> tuple[Placement, Options]:
    """What the store needs goes in the placement, and what only the worker needs in the body's options."""
    placed: dict[str, Any] = {}
    carried = dict(options or {})
    if using.get("delay") is not None and using.get("at") is not None:
        raise InvalidOption("Give delay= or at=, not both.")
    for option, value in using.items():
        match option:
            case _ if value is None and option in Using.__annotations__:
                pass
            case "queue":
                placed["line"] = line_of(limits.name("queue", value), split_line(placement.line)[1])
            case "priority":
                placed["priority"] = limits.priority(value)
            case "delay":
                placed |= {"delay": micros("delay", value), "at": None}
            case "at":
                placed |= {"delay": 0, "at": _time(value)}
            case "id":
                placed["alias"] = limits.name("id", value)
            case "on_conflict":
                placed["on_conflict"] = limits.one_of("on_conflict", value, ("keep", "replace", "error"))
            case "headers":
                carried["headers"] = carried.get("headers", {}) | _headers(value)
            case "retries":
                carried["retries"] = limits.whole("retries", value, 0)
            case "timeout":
                carried["timeout"] = limits.seconds("timeout", value, positive=True)
            case _:
                raise InvalidOption(
                    f"using() has no option {option!r}. It takes: {', '.join(Using.__annotations__)}."
                )
    return structs.replace(placement, **placed), carried or None


def _time(value: object) -> int:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise limits.refuse("at", "a datetime with a time zone", value)
    if value > _LATEST:
        raise limits.refuse("at", "before the year 2200", value)
    return max(1, (value - _EPOCH) // timedelta(microseconds=1))


def _headers(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(
        type(part) is str for pair in value.items() for part in pair
    ):
        raise limits.refuse("headers", "a mapping of text to text", value)
    return dict(value)
