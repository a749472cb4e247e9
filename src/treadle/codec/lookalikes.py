"""Turns a lookalike into the standard type that it stands for.

A lookalike is a subclass of a storable type, such as `SafeString` or `OrderedDict`, or a value that is used as one:
a numpy scalar, a lazy string of Django's, or any mapping.
"""

import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

from treadle.codec import arrays, tags
from treadle.codec.errors import UnstorableType, full_name, how_to_register


def _time(clock: time | datetime) -> time:
    return time(clock.hour, clock.minute, clock.second, clock.microsecond, clock.tzinfo, fold=clock.fold)


def _date(day: date) -> date:
    return date(day.year, day.month, day.day)


_COPY: dict[type, Callable[[Any], Any]] = {
    # A subclass's own `__str__` may give something else, as that of an enum does.
    str: lambda text: str.__str__(text if isinstance(text, str) else str(text)),
    dict: lambda mapping: dict(mapping.items()),
    datetime: lambda moment: datetime.combine(_date(moment), _time(moment)),
    date: _date,
    time: _time,
    timedelta: lambda span: timedelta(span.days, span.seconds, span.microseconds),
    UUID: lambda uuid: UUID(int=uuid.int),
    **{kind: kind for kind in (bool, int, float, complex, Decimal, bytes, bytearray)},
    **{kind: kind for kind in (list, tuple, set, frozenset, type(Path()), PurePosixPath, PureWindowsPath)},
}
# These are keyed by numpy's code for a type. Long doubles and times are left out, since they hold more.
_NUMPY_SCALARS: dict[str, type] = {
    "?": bool,
    **dict.fromkeys("bBhHiIlLqQ", int),
    **dict.fromkeys("efd", float),
    **dict.fromkeys("FD", complex),
    "U": str,
    "S": bytes,
}


def _base_of(kind: type) -> type | None:
    """Return the standard type that a class stands for, or None if the class is not a lookalike."""
    if kind in tags.LEAF_TYPES or kind in tags.CONTAINER_TYPES:
        return None
    if arrays.is_scalar_class(kind):
        return next((base for each, base in numpy_lookalikes().items() if issubclass(kind, each)), None)
    if arrays.is_array_class(kind):
        return None if arrays.travels_whole(kind) else arrays.loaded_numpy().ndarray
    if base := next((base for base in kind.__mro__ if base in _COPY), None):
        return base
    if issubclass(kind, getattr(sys.modules.get("django.utils.functional"), "Promise", ())):
        return str
    return dict if issubclass(kind, Mapping) else None


base_of: Callable[[type], type | None] = lru_cache(1024)(_base_of)


def numpy_lookalikes() -> dict[type, type]:
    """Return each of numpy's scalar types that a standard type holds exactly, with that standard type."""
    return {arrays.loaded_numpy().dtype(code).type: base for code, base in _NUMPY_SCALARS.items()}


def to_base(value: Any, base: type) -> Any:
    """Return a lookalike as its standard type. Raises UnstorableType if the copy would not equal it."""
    if arrays.is_array_class(base):
        numpy = arrays.loaded_numpy()
        # An array's attributes, such as a unit or a mask, change what its items mean.
        if type(value) in (numpy.memmap, numpy.matrix) or not attributes_of(value, base):
            return numpy.asarray(value)
    else:
        try:
            if are_equal(copy := _COPY[base](value), value):
                return copy
        except (TypeError, ValueError, OverflowError):  # One such is pandas' NaT, a datetime with no date.
            pass
    raise UnstorableType(
        f"This {full_name(type(value))} cannot be stored, since a plain {base.__name__} cannot hold all of it. "
        f"Convert it yourself, or call {how_to_register(type(value))}."
    )


def are_equal(one: Any, other: Any) -> bool:
    """Return whether two values are known to be equal. NaN equals NaN here, and arrays are never known to be."""
    try:
        return bool(one == other or (one != one and other != other))
    except (TypeError, ValueError, ArithmeticError):
        return False


def attributes_of(value: Any, base: type) -> dict[str, Any]:
    """Return the attributes that an instance holds in addition to what its standard type does."""
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {
        name: item
        for name, item in ((own or {}) | (slots or {})).items()
        if not (name.startswith("__") or hasattr(base, name))
    }


def extras_of(value: Any, base: type) -> list[str]:
    """Return the names by which a lookalike offers data, and which its standard type would not have."""
    if isinstance(value, Enum) or arrays.is_array_class(base) or not isinstance(value, (base, Mapping)):
        return []  # An enum's name follows from its value, and a lazy string's attributes only make its text.
    kind = type(value)
    # If the class has an equality of its own and the copy passes it, private attributes hold nothing more.
    vouches = kind.__eq__ not in (base.__eq__, Mapping.__eq__)
    attributes = (name for name in attributes_of(value, base) if not (vouches and name.startswith("_")))
    return [*getattr(kind, "__match_args__", ()), *attributes]
