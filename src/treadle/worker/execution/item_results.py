"""Shares out what a batch task returns among its items."""

from collections.abc import Callable, Iterator
from typing import Any

from treadle.model.errors import InvalidArguments
from treadle.worker.execution.run import Returned, Run
from treadle.worker.execution.verdicts import Unrunnable


def outcomes_of_items(run: Run, value: Any, encode: Callable[[object], bytes]) -> Returned:
    """Return each item's encoded result or its error. A value that is no list, such as a count, is no item's result."""
    count = len(run.members or [run])
    outcomes: list[bytes | BaseException]
    if problem := _problem_with(value, count):
        # All the items fail at once. Trying halves would only repeat the call's effects.
        outcomes = [_unrunnable(InvalidArguments(f"{run.task} returned {problem}."))] * count
    elif _is_list(value):
        outcomes = [_outcome_of(each, encode) for each in value]
    else:
        return encode(None)
    return outcomes if run.members else outcomes[0]


def _is_list(value: object) -> bool:
    # A named tuple is a record, and not a list of results.
    return isinstance(value, list) or type(value) is tuple


def _problem_with(value: Any, count: int) -> str | None:
    if _is_list(value) and len(value) != count:
        return f"a list of {len(value):,} for a batch of {count:,}. Return one result for each item, or None"
    if isinstance(value, Iterator) or (hasattr(value, "tolist") and hasattr(value, "__len__")):
        return f"a value of the type {type(value).__name__}. Return a list, as from list() or tolist()"
    return None


def _outcome_of(value: object, encode: Callable[[object], bytes]) -> bytes | BaseException:
    if isinstance(value, BaseException):
        return value
    try:
        return encode(value)
    except Exception as error:
        return _unrunnable(error)


def _unrunnable(cause: Exception) -> Unrunnable:
    error = Unrunnable()
    error.__cause__ = cause
    return error
