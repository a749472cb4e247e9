"""A pipe's messages: checked, and written exactly as JavaScript's JSON.stringify writes them."""

import math
import re
import reprlib
from decimal import Decimal
from json import dumps
from typing import Any

from msgspec import Raw, json

from treadle.model import limits
from treadle.model.errors import InvalidMessage

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_MAX_INDEX = 2**32 - 2

_encode = json.Encoder().encode


def read_message(message: Any) -> tuple[str | float, bytes]:
    """Check a message. Returns the receiver's id, and the member that stands for the action."""
    if not isinstance(message, dict):
        raise _invalid("it", "a dict", message)
    receiver, action = message.get("receiver"), message.get("action")
    if not isinstance(receiver, dict):
        raise _invalid("receiver", "a dict", receiver)
    if not isinstance(name := receiver.get("name"), str):
        raise _invalid("receiver.name", "text", name)
    if not isinstance(id := receiver.get("id"), (str, int, float)) or type(id) is bool:
        raise _invalid("receiver.id", "text or a number", id)
    if not isinstance(action, dict):
        raise _invalid("action", "a dict", action)
    if not isinstance(kind := action.get("type"), str):
        raise _invalid("action.type", "text", kind)
    if "payload" in action and not isinstance(action["payload"], dict):
        raise _invalid("action.payload", "a dict, or left out", action["payload"])
    try:
        try:
            member = _encode(prepared := _as_javascript(action, limits.MAX_DEPTH))
        except UnicodeEncodeError:
            member = _with_surrogates(prepared)
    except InvalidMessage:
        raise
    except ValueError as error:  # Python refuses to write an int of thousands of digits.
        raise InvalidMessage(f"its action cannot be written as JSON ({error}).") from None
    if len(member) > limits.MAX_VALUE_BYTES:
        raise InvalidMessage("its action is over the limit of 16 MiB.")
    return id, member


def number_text(number: float) -> str:
    """Write a number as JavaScript does. The digits are those of `repr`, and only the notation differs."""
    if not number:
        return "0"
    digits = Decimal(repr(number))
    if 1e-6 <= abs(number) < 1e21:
        return f"{digits:f}".removesuffix(".0")
    return f"{digits:e}"


def _as_javascript(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        copy, indexed = {}, False
        for key, item in value.items():
            if type(key) is not str:
                raise _invalid("each key in its action", "text", key)
            indexed = indexed or key.isdigit()
            copy[key] = item if type(item) in _AS_THEY_ARE else _as_javascript(item, depth - 1)
        return {key: copy[key] for key in sorted(copy, key=_rank)} if indexed else copy
    if isinstance(value, (list, tuple)) and depth:
        return [item if type(item) in _AS_THEY_ARE else _as_javascript(item, depth - 1) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return Raw(number_text(float(value)))
    if isinstance(value, str):
        return str.__str__(value)
    if not depth:
        raise InvalidMessage(f"its action is nested over {limits.MAX_DEPTH} levels deep, or contains itself.")
    raise _invalid("each value in its action", "one that JSON has", value)


def _with_surrogates(value: Any) -> bytes:
    """JavaScript's text is UTF-16, so two halves that meet are one character. A lone half is escaped."""
    if isinstance(value, dict):
        return b"{%b}" % b",".join(b":".join(map(_with_surrogates, pair)) for pair in value.items())
    if isinstance(value, list):
        return b"[%b]" % b",".join(map(_with_surrogates, value))
    if isinstance(value, str):
        joined = value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
        return dumps(joined, ensure_ascii=False).encode(errors="backslashreplace")
    return _encode(value)


def _rank(key: str) -> int:
    """JavaScript puts keys that are array indexes first, in rising order, and keeps the order of the rest."""
    return min(int(key), _MAX_INDEX + 1) if _INDEX.fullmatch(key) else _MAX_INDEX + 1


def _invalid(part: str, expected: str, value: object) -> InvalidMessage:
    return InvalidMessage(f"{part} must be {expected}, not {reprlib.repr(value)}.")
