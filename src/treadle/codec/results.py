"""A successful attempt, as stored: `[started, finished, worker, value]`."""

from typing import Any, NamedTuple

from msgspec import Raw

from treadle.codec.values import Codec, pack
from treadle.model.errors import UnreadableValue


class Success(NamedTuple):
    started: float
    finished: float
    worker: str
    value: Any


def encode_success(codec: Codec, started: float, finished: float, worker: str, value: object) -> bytes:
    return pack((started, finished, worker, None if value is None else Raw(codec.encode(value))))


def decode_success(codec: Codec, stored: bytes | None) -> Success:
    try:
        return Success(*codec.decode(stored or b""))
    except TypeError:
        raise UnreadableValue("The stored result is not in Treadle's format.") from None
