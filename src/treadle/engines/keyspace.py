"""What an engine must do for keys and values. `structures/store.py` builds on it.

A lifetime is a whole number of milliseconds, or None for a key that never expires. Values are opaque to an engine,
except that a counter is stored as its decimal digits, so that the engine can add to it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Raw

from treadle.codec.values import Codec, unreadable
from treadle.engines.ops import Op, run

Space: TypeAlias = Literal["store", "private"]
"""Users' keys are in the space "store". Treadle keeps its own in "private", where `app.store` cannot reach them."""

KeyValue: TypeAlias = tuple[str, bytes, int | None]
"""A key, its value and its lifetime."""

SPACES: tuple[Space, ...] = ("store", "private")
COUNTERS = range(-(2**63), 2**63)
FOREVER, MISSING = -1, -2

_CLEARED_AT_ONCE = 2000
_EVERY_KEY = 2**40  # With this stride, each engine scans as far as it can in one call.


class _StoreCodec(Codec):
    """Stores a lookalike of a whole number, such as an IntEnum, as the counter that the plain number would be."""

    def _tagged(self, value: object) -> Any:
        tagged = super()._tagged(value)
        return Raw(encode(tagged)) if type(tagged) is int and tagged in COUNTERS else tagged


_CODEC = _StoreCodec(None)
_unpack = _CODEC.unpack


def encode(value: Any) -> bytes:
    """Return the bytes that are stored for a value. A whole number that fits in 64 bits becomes a counter."""
    return b"%d" % value if type(value) is int and value in COUNTERS else _CODEC.encode(value)


def decode(data: bytes) -> Any:
    try:
        return _unpack(data) if data[0] >= 0x80 else int(data)  # This is `is_counter`, without the call.
    except Exception as error:
        raise unreadable(error) from error


def is_counter(data: bytes) -> bool:
    """Return whether a stored value is a counter.

    Digits are bytes below 0x80. MessagePack starts with such a byte only for a small whole number, and `encode` stores
    those as counters.
    """
    return data < b"\x80"


class Keyspace(Protocol):
    """The keys of one space. An expired key is absent to every method, and each change to one key is atomic."""

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        """Return the values of as many of the first keys as fit in one piece, with None for a missing key."""

    def write(self, values: Sequence[KeyValue]) -> Op[None]:
        """Write one piece. The engine splits it further if the values that it replaces are large."""

    def delete(self, keys: Sequence[str]) -> Op[bool]:
        """Delete the keys, in several steps if their values are large. Returns whether any existed.

        A delete of one key is never sent twice, so its answer is exact.
        """

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        """Return the lifetime that each key has left, or FOREVER, or MISSING."""

    def expire(self, key: str, lifetime: int | None) -> Op[bool]:
        """Give a key a new lifetime, and return whether it exists."""

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        """Write `new` only if the key holds `old`, or is missing when `old` is None. Returns whether it wrote."""

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        """Add to a counter and return the sum. A missing key starts at 0, with this lifetime.

        If the value is not a counter, or the sum is outside COUNTERS, it changes nothing and returns None.
        """

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        """Look at up to about `stride` keys. Returns those with `prefix`, and the next position, or None at the end.

        The first position is "". A key that exists throughout the scan is returned at least once.
        """

    # An engine need not write the methods below. It overrides one only if it has a quicker way.

    def read_now(self, key: str) -> bytes | None:
        """Read one key, and block. In a store within the process, an operation would cost more than the read."""
        return run(self.read([key]))[0]

    def write_now(self, key: str, data: bytes, lifetime: int | None) -> None:
        """Write one key, and block."""
        run(self.write([(key, data, lifetime)]))

    def size(self) -> Op[int]:
        """Return the number of keys."""
        return len(set((yield from find_keys(self))))

    def clear(self) -> Op[None]:
        """Delete every key."""
        position: str | None = ""
        while position is not None:
            keys, position = yield from self.scan("", position, _CLEARED_AT_ONCE)
            yield from self.delete(keys)


def find_keys(
    keyspace: Keyspace, prefix: str = "", select: Callable[[list[str]], Iterable[str]] = iter
) -> Op[list[str]]:
    """Scan for all the keys with a prefix, and keep those that `select` picks from each page. A key may come twice."""
    found: list[str] = []
    position: str | None = ""
    while position is not None:
        keys, position = yield from keyspace.scan(prefix, position, _EVERY_KEY)
        found += select(keys)
    return found
