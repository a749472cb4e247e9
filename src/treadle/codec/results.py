"""Encodes and decodes a successful attempt, which is stored as `[started, finished, worker, value]`."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Raw, Struct, msgpack

from treadle.codec.checks import Mode, Shape
from treadle.codec.errors import UnstorableType
from treadle.codec.lookalikes import base_of
from treadle.codec.models import Model
from treadle.codec.values import PLAIN, Codec, pack
from treadle.model.errors import InvalidArguments, UnreadableValue

_WORKER_AT = 19  # after the array's byte and two doubles
_LONG_TEXT, _SHORT_TEXT_SIZE = 0xD9, 0x1F  # MessagePack's str 8, and the size bits of its fixstr

_split = msgpack.Decoder(tuple[float, float, str, Raw]).decode


class Success(NamedTuple):
    started: float
    finished: float
    worker: str
    value: Any


class Encoded(Struct, frozen=True):
    """A result that is passed on as it was stored."""

    data: bytes


class ResultCodec(Codec):
    """Writes a task's results, with lookalikes as their annotated types. A result need not fit its annotation."""

    def __init__(self, models: Iterable[Model], unresolved: Collection[str], annotation: Shape) -> None:
        super().__init__(models, unresolved)
        self._annotation = annotation
        # A lookalike with no model is stored as its standard type or is refused, so most results need no check.
        self._keeps_lookalikes = any(base_of(model.cls) for model in self.models)

    def _tagged(self, value: object) -> Any:
        with suppress(
            UnstorableType
        ):  # Tagging comes first, because only it limits the size and depth of a value.
            tagged = super()._tagged(value)
            if not self._keeps_lookalikes or self._fitted(value) is value:
                return tagged
        return super()._tagged(self._fitted(value))

    def _fitted(self, value: object) -> object:
        try:
            return self._annotation.conform(value, Mode.EXACT, "result")
        except (InvalidArguments, RecursionError):
            return value


def encode_success(codec: Codec, started: float, finished: float, worker: str, value: object) -> bytes:
    if value is not None:
        value = Raw(value.data if type(value) is Encoded else codec.encode(value))
    return pack((started, finished, worker, value))


def decode_success(codec: Codec, stored: bytes | None) -> Success:
    try:
        return Success(*codec.decode(stored or b""))
    except TypeError:
        raise UnreadableValue("The stored result is not in Treadle's format.") from None


def encoded_value(stored: bytes) -> Raw:
    """Return a stored result's value without decoding it, so that it can be passed on without its classes."""
    return _split(stored)[3]


def decode_head(stored: bytes | None) -> Success:
    """Decode a stored result without its value, for which the first few hundred bytes are enough.

    This relies on a worker's name being under 256 bytes.
    """
    head = stored or b""
    kind, size = head[_WORKER_AT : _WORKER_AT + 2].ljust(2, b"\0")
    end = _WORKER_AT + (2 + size if kind == _LONG_TEXT else 1 + (kind & _SHORT_TEXT_SIZE))
    return decode_success(PLAIN, head[:end] + pack(None))
