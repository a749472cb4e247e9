"""A successful attempt, as stored: `[started, finished, worker, value]`."""

from typing import Any, NamedTuple

from msgspec import Raw, Struct

from treadle.codec.values import Codec, pack
from treadle.model.errors import UnreadableValue


class Success(NamedTuple):
    started: float
    finished: float
    worker: str
    value: Any


class Encoded(Struct, frozen=True):
    """A result that is passed on as it was stored."""

    data: bytes


def encode_success(codec: Codec, started: float, finished: float, worker: str, value: object) -> bytes:
    if value is not None:
        value = Raw(value.data if type(value) is Encoded else codec.encode(value))
    return pack((started, finished, worker, value))


def decode_success(codec: Codec, stored: bytes | None) -> Success:
    try:
        return Success(*codec.decode(stored or b""))
    except TypeError:
        raise UnreadableValue("The stored result is not in Treadle's format.") from None
