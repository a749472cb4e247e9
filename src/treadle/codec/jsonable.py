"""Any stored value as data that strict JSON can hold, for people and for other languages."""

import json
import math
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

from treadle.codec.models import model_of

_MAX_DECIMAL_BITS = 14_000  # Python refuses to write or read an int of over 4,300 digits
_model_of = lru_cache(256)(model_of)


def jsonable(value: Any) -> Any:
    """Bytes become base64, times ISO 8601, models objects, and sets and tuples arrays. The rest becomes text.

    Text may hold lone surrogates, which `json.dumps` escapes and msgspec refuses.
    """
    match value:
        case Enum():
            return jsonable(value.value)
        case None | str() | bool():
            return value
        case int():
            return value if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
        case float():
            return value if math.isfinite(value) else str(value)
        case dict():
            return _object(value)
        case bytes() | bytearray() | timedelta():
            return msgspec.to_builtins(value)
        case date() | time():
            return value.isoformat()
    kind: Any = type(value)
    if model := _model_of(kind):
        fields = {field: getattr(value, field) for field in model.fields if hasattr(value, field)}
        return _object(fields | (getattr(value, "model_extra", None) or {}))
    if isinstance(value, set | frozenset):
        return sorted(
            map(jsonable, value), key=lambda item: (0, item) if type(item) in (int, float) else (1, str(item))
        )
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    return str(value)


def _object(mapping: dict[Any, Any]) -> Any:
    """Keys become text. Where two would then be the same, it is an array of pairs, so that none is lost."""
    pairs = [[jsonable(key), jsonable(item)] for key, item in mapping.items()]
    named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs
