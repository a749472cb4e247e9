"""The options of `using`, checked and turned into a placement."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict

from msgspec import structs

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.codec.signature import Options
from treadle.engines.records import MICRO, Conflict, Placement, line_of, split_line
from treadle.model import limits
from treadle.model.celery_spellings import OPTIONS
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration

_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST = datetime(2200, 1, 1, tzinfo=UTC)


class Using(TypedDict, total=False):
    """The options of `task.using`. An option that is given as None keeps the value that it had."""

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
    unique_for: Duration | None
    debounce: Duration | None
    max_wait: Duration | None
    expires: Duration | None
    after: Job[Any] | Iterable[Job[Any]] | None
    tags: str | Iterable[str | int] | None
    connection: object
    on_commit: Literal[False] | None


def micros(option: str, duration: object) -> int:
    """Check a duration that was given for `option`, and return it in microseconds."""
    return round(limits.seconds(option, duration) * MICRO)


def waits(on_commit: object) -> bool:
    """Check what was given for `on_commit`, and return whether the enqueue may wait for an open transaction.

    True is refused, since it would promise a wait on apps that cannot see the caller's transactions.
    """
    if on_commit is not None and on_commit is not False:
        raise limits.refuse("on_commit", "False, which stores the job at once, or left out", on_commit)
    return on_commit is None


def apply(using: Using, placement: Placement, options: Options, client: Client) -> tuple[Placement, Options]:
    """Check the options in `using`, and return the placement and job options with them applied.

    An option that the store acts on goes in the placement. One that only the worker needs goes in the job options.
    """
    changes: dict[str, Any] = {}
    job_options = {**options} if options else {}
    if using.get("at") is not None and using.get("delay") is not None:
        raise InvalidOption("Give delay= or at=, not both.")
    for option, value in using.items():
        match option:
            case _ if value is None and option in Using.__annotations__:
                pass
            case "connection" | "on_commit":
                pass  # It is no part of the job, so the task keeps it.
            case "queue":
                changes["line"] = line_of(limits.name("queue", value), split_line(placement.line)[1])
            case "priority":
                changes["priority"] = limits.priority(value)
            case "delay":
                changes |= {"delay": micros("delay", value), "at": None}
            case "at":
                changes |= {"delay": 0, "at": moment("at", value)}
            case "id":
                changes["alias"] = limits.name("id", value)
            case "on_conflict":
                changes["on_conflict"] = limits.one_of("on_conflict", value, ("keep", "replace", "error"))
            case "lane":
                changes["lane"] = limits.label("lane", value)
            case "unique":  # The key is the task, a tab and a label. `prepare` fills in an empty label.
                label = "" if value is True or value is False else limits.label("unique", value)
                changes["unique"] = None if value is False else f"{split_line(placement.line)[1]}\t{label}"
            case "debounce" | "max_wait" | "unique_for":
                changes[option] = micros(option, value)
            case "expires":
                changes[option] = max(1, round(limits.seconds(option, value, positive=True) * MICRO))
            case "after":
                changes["after"] = tuple(dict.fromkeys([*placement.after, *_keys(value, client)]))
            case "tags":
                changes |= {"tags": limits.tags(value), "inherits_tags": False}
            case "headers":
                job_options["headers"] = job_options.get("headers", {}) | limits.headers(value)
            case "retries":
                job_options["retries"] = limits.whole("retries", value, 0)
            case "timeout":
                job_options["timeout"] = limits.seconds("timeout", value, positive=True)
            case _:
                advice = OPTIONS.get(option) or f"It takes: {', '.join(Using.__annotations__)}."
                raise InvalidOption(f"using() has no option {option!r}. {advice}")
    return structs.replace(placement, **changes), job_options or None


def check(placement: Placement) -> None:
    """Refuse options that conflict, or that lack another option which they need.

    This runs when a call is prepared, because the options may come from several calls of `using`.
    """
    if placement.debounce and not placement.unique:
        raise InvalidOption("debounce= needs unique=, to tell which requests are the same.")
    if placement.unique_for and not placement.unique:
        raise InvalidOption("unique_for= needs unique=, to tell which requests are the same.")
    if placement.unique_for and placement.debounce:
        raise InvalidOption(
            "unique_for= would drop the requests that come after a run, so it cannot have debounce=."
        )
    if placement.max_wait is not None and not placement.debounce:
        raise InvalidOption("max_wait= bounds a debounce, so it needs debounce=.")
    if placement.debounce and (placement.delay or placement.at):
        raise InvalidOption("A debounce sets its own time, so it cannot have delay= or at=.")
    if placement.unique and (placement.alias or placement.after):
        raise InvalidOption(
            "A unique job cannot have id= or after=: a request that is merged would lose them."
        )


def _keys(value: object, client: Client) -> list[int]:
    jobs: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(job, Job) and job.client is client for job in jobs):
        raise limits.refuse("after", "jobs of this app, as enqueue() or app.job(id) returns them", value)
    return [job.key for job in jobs]


def moment(option: str, value: object) -> int:
    """Check a datetime that was given for `option`, and return it in microseconds."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise limits.refuse(option, "a datetime with a time zone", value)
    if value > _LATEST:
        raise limits.refuse(option, "before the year 2200", value)
    return max(1, (value - _EPOCH) // timedelta(microseconds=1))
