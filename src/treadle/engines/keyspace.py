"""What a store must do for keys and values. Lifetimes are whole milliseconds, and None means for ever.

Encoded values are opaque, except that a counter is its decimal digits, which any engine can add to.
"""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from treadle.codec.values import PLAIN, unreadable
from treadle.engines.ops import Op

Space: TypeAlias = Literal["store", "private"]
Entry: TypeAlias = tuple[str, bytes, int | None]

SPACES: tuple[Space, ...] = ("store", "private")
COUNTERS = range(-(2**63), 2**63)
FOREVER, MISSING = -1, -2

_unpack = PLAIN.unpack


def encode(value: Any) -> bytes:
    return b"%d" % value if type(value) is int and value in COUNTERS else PLAIN.encode(value)


def decode(data: bytes) -> Any:
    try:
        return _unpack(data) if data[0] >= 0x80 else int(data)  # see `is_counter`
    except Exception as error:
        raise unreadable(error) from error


def is_counter(data: bytes) -> bool:
    """MessagePack starts below 0x80 only for small whole numbers, and those are stored as counters."""
    return data < b"\x80"


class Keyspace(Protocol):
    """An expired key is absent to every method."""

    def read_now(self, key: str) -> bytes | None:
        """This and `write_now` block: in memory, a generator would cost more than the work."""

    def write_now(self, key: str, data: bytes, lifetime: int | None) -> None: ...

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        """The values of as many of the first keys as fit in one piece, as `piece_by_piece` asks."""

    def write(self, entries: Sequence[Entry]) -> Op[None]:
        """Write one piece. The engine splits it further if the values that it replaces are large."""

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        """What each key has left, or FOREVER or MISSING."""

    def expire(self, key: str, lifetime: int | None) -> Op[bool]: ...

    def delete(self, key: str) -> Op[bool]: ...

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        """Write `new` if the key holds `old`, where None means that it is absent."""

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        """None, and no change, if it is no counter or would overflow. `lifetime` is for a new key."""

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        """Look at up to about `stride` keys. Gives those with `prefix`, and the next position if any.

        The first position is "". A key that exists throughout is given at least once.
        """

    def size(self) -> Op[int]: ...

    def clear(self) -> Op[None]: ...

    def advance_clock(self, by: int) -> Op[None]:
        """Called after the namespace's clock has moved on by so many microseconds."""
