"""The options of `using`, checked and turned into a placement."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from msgspec import structs

from treadle.client.client import Client
from treadle.client.job import Job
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
    lane: str | int | None
    unique: str | int | bool | None
    debounce: Duration | None
    max_wait: Duration | None
    expires: Duration | None
    after: Job[Any] | Iterable[Job[Any]] | None


def micros(option: str, duration: object) -> int:
    return round(limits.seconds(option, duration) * MICRO)


def apply(using: Using, placement: Placement, options: Options, client: Client) -> tuple[Placement, Options]:
    """What the store needs goes in the placement, and what only the worker needs in the body's options."""
    placed: dict[str, Any] = {}
    carried = {**options} if options else {}
    if "at" in using and using["at"] is not None and using.get("delay") is not None:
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
            case "lane":
                placed["lane"] = _label("lane", value)
            case "unique":  # scoped by task; with nothing after the tab, the arguments are to name it
                label = "" if value is True or value is False else _label("unique", value)
                placed["unique"] = None if value is False else f"{split_line(placement.line)[1]}\t{label}"
            case "debounce" | "max_wait":
                placed[option] = micros(option, value)
            case "expires":
                placed[option] = max(1, round(limits.seconds(option, value, positive=True) * MICRO))
            case "after":
                placed["after"] = tuple(dict.fromkeys([*placement.after, *_keys(value, client)]))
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


def check(placement: Placement) -> None:
    """Options that make sense only together, or never together. They may come from several calls of `using`."""
    if placement.debounce and not placement.unique:
        raise InvalidOption("debounce= needs unique=, to tell which requests are the same.")
    if placement.max_wait is not None and not placement.debounce:
        raise InvalidOption("max_wait= bounds a debounce, so it needs debounce=.")
    if placement.debounce and (placement.delay or placement.at):
        raise InvalidOption("A debounce sets its own time, so it cannot have delay= or at=.")
    if placement.unique and (placement.alias or placement.after):
        raise InvalidOption(
            "A unique job cannot have id= or after=: a request that is merged would lose them."
        )


def _label(option: str, value: object) -> str:
    return limits.name(option, str(value) if type(value) is int else value)


def _keys(value: object, client: Client) -> list[int]:
    jobs: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(job, Job) and job.client is client for job in jobs):
        raise limits.refuse("after", "jobs of this app, as enqueue() or app.job(id) returns them", value)
    return [job.key for job in jobs]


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
