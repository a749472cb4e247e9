"""Items and members are raw strings. Bytes from other clients that are not UTF-8 survive a round trip."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from treadle.model import limits
from treadle.model.errors import UnstorableValue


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
