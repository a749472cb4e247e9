"""Converts values to data that strict JSON can hold, for display, for other languages and for the sinks."""

import json
import math
from array import array
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

import msgspec

from treadle.codec import arrays
from treadle.codec.errors import UnstorableType
from treadle.codec.models import Model, PydanticModel
from treadle.codec.models import cached_model_of as cached_model_of
from treadle.codec.registered import REGISTERED, registration_for
from treadle.codec.secrets import secret_base
from treadle.model.errors import JobCancelled, JobFailed
from treadle.model.text import MASK

_Fallback: TypeAlias = Callable[[Any], Any]

_UNCHANGED = {str, bool, type(None)}
_MAX_DECIMAL_BITS = 14_000  # Python refuses to write or read an int of over 4,300 digits
_MAX_LISTED = 100_000  # The lists of a larger array take many times its size in memory, and seconds to write.

# The classes whose `str()` is the whole value. They are listed by name, so that none has to be imported.
_WRITTEN_AS_TEXT = {
    "builtins.complex",
    "decimal.Decimal",
    "fractions.Fraction",
    "ipaddress.IPv4Address",
    "ipaddress.IPv4Network",
    "ipaddress.IPv6Address",
    "ipaddress.IPv6Network",
    "pathlib.PurePath",
    "uuid.UUID",
    "bson.Decimal128",
    "bson.ObjectId",
    "pydantic.AnyUrl",
}


def jsonable(value: Any) -> Any:
    """Convert a value to JSON data for display. A type that has no JSON form is shown as its `str()`.

    Bytes become base64, times ISO 8601, models objects, and sets and tuples arrays.
    Secrets are masked. A large array is an object with its dtype, its shape and its bytes.
    Text may hold lone surrogates, which `json.dumps` escapes and msgspec refuses.
    """
    return _convert(value, _shown)


def strictly_jsonable(value: Any) -> Any:
    """Convert a value to JSON data for storage. A type that has no JSON form raises `UnstorableValue`."""
    return _convert(value, _refuse)


def fields_of(model: Model, value: Any) -> dict[str, Any]:
    """The fields that are set on an instance of a model, with any extra ones that pydantic allowed."""
    fields = {
        name: item
        for name in model.fields
        if (item := getattr(value, name, msgspec.UNSET)) is not msgspec.UNSET
    }
    return fields | (getattr(value, "model_extra", None) or {})


def json_object(pairs: list[list[Any]]) -> Any:
    """Make a JSON object from pairs. If two keys would become the same text, return the pairs, so that none is lost."""
    named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs


def _convert(value: Any, fallback: _Fallback) -> Any:
    if type(value) in _UNCHANGED:
        return value
    if REGISTERED and (registration := registration_for(value)):
        try:
            return _convert(registration.to_plain(value), fallback)
        except UnstorableType:
            return fallback(value)
    match value:
        case Enum():
            return _convert(value.value, fallback)
        case msgspec.UnsetType():
            return None
        case str():
            return str.__str__(value)
        case int():
            return int(value) if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
        case float():
            return float(value) if math.isfinite(value) else str(float(value))
        case dict():
            return _object(value, fallback)
        case bytes() | bytearray() | memoryview():
            return b64encode(bytes(value)).decode()
        case timedelta():
            return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
        case date() | time():
            return value.isoformat()
        case JobFailed() | JobCancelled():
            return {"error": type(value).__name__, "message": str(value)}
    kind: Any = type(value)
    if model := cached_model_of(kind):
        return _model(model, value, fallback)
    if isinstance(value, list | tuple | deque | array | range):
        return [_convert(item, fallback) for item in value]
    if _is_written_as_text(kind):
        return str(value)
    if isinstance(value, Set):
        items = (_convert(item, fallback) for item in value)
        return sorted(items, key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item)))
    if isinstance(value, Mapping):
        return _object(value, fallback)
    if is_plain_numpy(value) and (fallback is not _shown or not _is_large(value)):
        items = value.tolist()
        return items if value.dtype.kind in "biu" else _convert(items, fallback)
    return fallback(value)


def _shown(value: Any) -> Any:
    """Return what is displayed for a value that has no JSON form of its own."""
    kind = type(value)
    if secret_base(kind):
        return MASK
    if not arrays.travels_whole(kind):
        return str(value)
    if _is_large(value):
        return _packed(value)
    if value.ndim:
        return [jsonable(item) for item in value]
    if value.dtype.names:
        return {name: jsonable(value[name]) for name in value.dtype.names}
    return jsonable(value.tobytes()) if value.dtype.kind == "V" else str(value)


def _is_large(array: Any) -> bool:
    # An empty array can still have many rows, each of which would be a list.
    rows = math.prod(length or 1 for length in array.shape)
    return bool((rows if array.dtype.names is None else max(rows, array.nbytes // 8)) > _MAX_LISTED)


def _packed(array: Any) -> Any:
    if array.dtype.hasobject:  # Its bytes are pointers.
        return jsonable(array.tolist())
    stored = arrays.to_plain(array, keep_order=False)
    mask = {"mask": stored.mask.items} if stored.mask else {}
    return jsonable({"dtype": stored.dtype, "shape": stored.shape, "base64": stored.items} | mask)


def _object(mapping: Mapping[Any, Any], fallback: _Fallback) -> Any:
    return json_object([[_convert(key, fallback), _convert(item, fallback)] for key, item in mapping.items()])


def _model(model: Model, value: Any, fallback: _Fallback) -> Any:
    try:
        return _object(fields_of(model, value), fallback)
    except UnstorableType:
        # A pydantic model knows how to write more types. Its JSON is used if the model can be read back from it.
        if isinstance(model, PydanticModel):
            with suppress(ValueError):
                text = value.model_dump_json(round_trip=True, by_alias=True)
                if model.cls.model_validate_json(text) == value:
                    return value.model_dump(mode="json", round_trip=True)
        raise


@lru_cache(256)
def _is_written_as_text(kind: type) -> bool:
    return any(
        f"{base.__module__.partition('.')[0]}.{base.__name__}" in _WRITTEN_AS_TEXT for base in kind.__mro__
    )


def is_plain_numpy(value: Any) -> bool:
    """Return whether a value is a numpy value that `tolist` converts without loss.

    Times, records and long doubles would lose something.
    """
    numpy = arrays.loaded_numpy()
    if numpy is None or not isinstance(value, numpy.ndarray | numpy.generic):
        return False
    return value.dtype.kind in "biufcSUTO" and value.dtype.type not in (numpy.longdouble, numpy.clongdouble)


def _refuse(value: Any) -> NoReturn:
    raise UnstorableType(
        f"A value of the type {type(value).__name__} has no JSON form, so it cannot be written whole. "
        "Convert it first, such as to a dict, a list or text."
    )
