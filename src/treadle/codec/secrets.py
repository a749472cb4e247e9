"""Recognises and rebuilds pydantic's secrets. They have a tag of their own, so that every reader masks them."""

import sys
from typing import Any

from treadle.codec.errors import MissingType
from treadle.model.text import MASK

_CLASSES = ("SecretStr", "SecretBytes", "Secret")  # Stored values refer to these by position.


def secret_base(kind: type) -> type | None:
    """Return which of pydantic's secret classes a class is or inherits from, if any. It never imports pydantic."""
    pydantic = sys.modules.get("pydantic")
    if pydantic is None or not hasattr(kind, "get_secret_value"):
        return None
    bases = (getattr(pydantic, name, None) for name in _CLASSES)
    return next((base for base in bases if base and issubclass(kind, base)), None)


def number_of(base: type) -> int:
    return _CLASSES.index(base.__name__)


def rebuild(number: int, content: Any) -> Any:
    try:
        import pydantic
    except ImportError:
        raise MissingType("The stored value is a secret. Install pydantic to read it.", MASK) from None
    return getattr(pydantic, _CLASSES[number])(content)
