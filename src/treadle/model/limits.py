"""The limits on sizes and names, and the checks of users' options.

Each check takes the option's name and its value. It returns the value in its plain form, or raises InvalidOption.
"""

import math
import reprlib
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import TypeAlias

from treadle.model.errors import InvalidOption

MAX_VALUE_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_NAME_BYTES = 1024
MAX_CONCURRENCY = 10_000
MAX_PROCESSES = 1024
MAX_PRIORITY = 2**53
MAX_TAGS = 8
MAX_SECONDS = 100 * 365 * 86_400

Duration: TypeAlias = float | timedelta


def refuse(option: str, expected: str, value: object) -> InvalidOption:
    """Return the error for an option whose value is not what was expected."""
    return InvalidOption(f"{option} must be {expected}, not {reprlib.repr(value)}.")


def seconds(option: str, value: object, *, positive: bool = False) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise refuse(option, "a number of seconds or a timedelta", value)
    if not 0 <= number <= MAX_SECONDS or (positive and not number):
        raise refuse(option, f"{'above' if positive else 'at least'} 0 seconds and at most 100 years", value)
    return float(number)


def wait(option: str, value: object) -> float:
    """Check a delay that a running job asks for. A negative delay means none, since its time may just have passed."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    return 0.0 if isinstance(number, int | float) and number < 0 else seconds(option, value)


def whole(option: str, value: object, low: int, high: int = MAX_PRIORITY) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise refuse(option, f"a whole number from {low:,} to {high:,}", value)
    return int(value)


def priority(value: object) -> int:
    if type(value) is int and -MAX_PRIORITY <= value <= MAX_PRIORITY:
        return value
    return whole("priority", value, -MAX_PRIORITY)


def name(option: str, value: object) -> str:
    """Check a name or id. Control characters are refused: names go into keys, logs and terminals."""
    if not isinstance(value, str) or not value or not value.isprintable():
        raise refuse(option, "non-empty text with no control characters", value)
    if len(value.encode()) > MAX_NAME_BYTES:
        raise refuse(option, "at most 1 KiB long", value)
    return str.__str__(value)


def label(option: str, value: object) -> str:
    """Check a name that may also be given as a whole number, such as a row's id."""
    return name(option, str(value) if type(value) is int else value)


def timeout(value: object) -> float:
    """Check how long a caller will wait, where None means for ever."""
    return math.inf if value is None else seconds("timeout", value)


def queue_names(queues: Iterable[str] | None) -> list[str] | None:
    if queues is None:
        return None
    names = [name("A queue's name", each) for each in ([queues] if isinstance(queues, str) else queues)]
    if not names:
        raise refuse("queues", "at least one name, or None for all", names)
    return names


def one_of(option: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refuse(option, f"one of {', '.join(choices)}", value)
    return value


def tags(value: object) -> tuple[str, ...]:
    """Check one tag or several, and return them in order of name."""
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise refuse("tags", "a list of names", value)
    names = {label("A tag", tag) for tag in ([value] if isinstance(value, str) else value)}
    if len(names) > MAX_TAGS:
        raise InvalidOption(f"A job can have at most {MAX_TAGS} tags, not {len(names)}.")
    return tuple(sorted(names))


def headers(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(
        type(part) is str for pair in value.items() for part in pair
    ):
        raise refuse("headers", "a mapping of text to text", value)
    return dict(value)
