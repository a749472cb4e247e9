"""Items and members are raw strings. Bytes from other clients that are not UTF-8 survive a round trip.

Names and keys must be UTF-8. An engine that finds another client's name that is not gives its bytes as lone
surrogates, so that the name can still be counted and deleted.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from treadle.model import limits
from treadle.model.errors import TreadleError, UnstorableValue


def encode(what: str, text: object) -> bytes:
    if not isinstance(text, str):
        raise UnstorableValue(f"{what} must be text, not {type(text).__name__}. Use JSON for other data.")
    try:
        data = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise UnstorableValue(f"{what} holds a lone surrogate, which UTF-8 cannot store.") from None
    if len(data) > limits.MAX_VALUE_BYTES:
        raise UnstorableValue(f"{what} is over the limit of 16 MiB.")
    return data


def encode_all(what: str, texts: Sequence[Any]) -> list[bytes]:
    with suppress(TypeError, UnicodeEncodeError):
        encoded = list(map(str.encode, texts))
        if max(map(len, encoded), default=0) <= limits.MAX_VALUE_BYTES:
            return encoded
    return [encode(what, text) for text in texts]


def decode_all(stored: Sequence[bytes]) -> list[str]:
    try:
        return list(map(bytes.decode, stored))
    except UnicodeDecodeError:
        return [data.decode("utf-8", "surrogateescape") for data in stored]


def readable(names: list[str]) -> list[str]:
    """Prepare stored names for a listing, with U+FFFD for each byte that is not UTF-8."""
    if "".join(names).isascii():
        return names
    return [name.encode(errors="surrogateescape").decode(errors="replace") for name in names]


def require_utf8(what: str, names: list[str], error: type[TreadleError]) -> list[str]:
    """Return stored names that are about to be stored elsewhere, or raise if one would not arrive as it is."""
    for name, shown in zip(names, readable(names), strict=True):
        if name != shown:
            stored = name.encode(errors="surrogateescape")
            raise error(f"{what} {stored!r} is not UTF-8. Rename or delete it in Redis, and try again.")
    return names
