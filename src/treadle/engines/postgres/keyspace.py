"""Keys and values in PostgreSQL. Each method calls one function from `sql/keyspace.sql`."""

from collections.abc import Sequence

from treadle.engines.bounds import piece_by_piece
from treadle.engines.keyspace import SPACES, Keyspace, KeyValue, Space
from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import blobs, numbers, texts
from treadle.engines.postgres.wire import Wire

_SCANNED_AT_ONCE = 5000


class PostgresKeyspace(Keyspace):
    def __init__(self, wire: Wire, space: Space) -> None:
        self._wire = wire
        self._space = SPACES.index(space)

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        return list((yield from self._wire.read("read_entries", self._space, texts(keys)))[1])

    def write(self, values: Sequence[KeyValue]) -> Op[None]:
        yield from piece_by_piece(values, self._write_some)

    def _write_some(self, values: Sequence[KeyValue]) -> Op[tuple[int, None]]:
        keys, data, lifetimes = zip(*values, strict=True)
        packed = texts(keys), blobs(data), numbers([lifetime or 0 for lifetime in lifetimes])
        return (yield from self._wire.write("write_entries", self._space, *packed))[0], None

    def delete(self, keys: Sequence[str]) -> Op[bool]:
        return any((yield from piece_by_piece(keys, self._delete_some)))

    def _delete_some(self, keys: Sequence[str]) -> Op[tuple[int, bool]]:
        (handled, existed), _ = yield from self._wire.write("delete_entries", self._space, texts(keys))
        return handled, existed

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        return list((yield from self._wire.read("read_lifetimes", self._space, texts(keys)))[0])

    def expire(self, key: str, lifetime: int | None) -> Op[bool]:
        return bool((yield from self._wire.write("expire_entry", self._space, key, lifetime))[0])

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        return bool((yield from self._wire.write("swap_entry", self._space, key, old, new, lifetime))[0])

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        total: int | None = (yield from self._wire.write("incr_entry", self._space, key, by, lifetime))[0]
        return total

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        stride = min(stride, _SCANNED_AT_ONCE)
        _, found = yield from self._wire.read("scan_entries", self._space, prefix, position or None, stride)
        return page_of_keys(found, prefix, stride)

    def size(self) -> Op[int]:
        return int((yield from self._wire.read("count_entries", self._space))[0])


def page_of_keys(found: list[bytes], prefix: str, most: int) -> tuple[list[str], str | None]:
    """Return those of a scan's keys that have the whole prefix, and where to go on if the scan gave its `most`."""
    keys = list(map(bytes.decode, found))
    return [key for key in keys if key.startswith(prefix)], keys[-1] if len(keys) == most else None
