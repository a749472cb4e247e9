"""Logs, counters, maps and locks in Redis. Each method runs one script from `lua/`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec import msgpack

from treadle.engines.ops import Op
from treadle.engines.primitives import Chunk, Increment, MapEntry, Put, StoredChunk, WriteId, map_prefix
from treadle.engines.records import MAX_BATCH_JOBS


class _Primitive:
    def __init__(self, run_script: Callable[..., Op[Any]]) -> None:
        self._script = run_script


class RedisLogs(_Primitive):
    def append(self, write_id: WriteId, chunks: Sequence[Chunk]) -> Op[None]:
        yield from self._script("primitives/log_append", *write_id, msgpack.encode(chunks))

    def read(self, after: Mapping[str, int]) -> Op[tuple[int, list[StoredChunk]]]:
        now, rows = yield from self._script("primitives/log_read", *chain(*after.items()))
        return now, [StoredChunk(log.decode(), int(position), text.decode()) for log, position, text in rows]

    def delete(self, logs: Sequence[str]) -> Op[None]:
        yield from self._script("primitives/log_delete", *logs)

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        end, was_live = yield from self._script("primitives/events_listen", listener, lease)
        return end, bool(was_live)


class RedisCounters(_Primitive):
    def add(self, write_id: WriteId, increments: Sequence[Increment]) -> Op[None]:
        yield from self._script("primitives/counter_add", *write_id, msgpack.encode(increments))

    def read(self, table: str) -> Op[tuple[int, dict[str, list[float]]]]:
        rows: dict[str, list[float]] = {}
        cursor = b"0"
        while True:
            now, cursor, words = yield from self._script(
                "primitives/counter_read", table, cursor, MAX_BATCH_JOBS
            )
            rows |= _as_dict(words, msgpack.decode)
            if cursor == b"0":
                return now, rows


class RedisMaps(_Primitive):
    def write(self, name: str, key: str, change: Put | dict[str, int] | None) -> Op[None]:
        action: list[object] = ["delete"]
        if isinstance(change, Put):
            action = ["put", change.value, "" if change.keep is None else change.keep]
        elif change is not None:
            action = ["set_fields", *chain(*change.items())]
        yield from self._script("primitives/map_write", map_prefix(name), key, *action, writes=True)

    def read(self, name: str, key: str | None = None) -> Op[tuple[int, list[MapEntry]]]:
        now, rows = yield from self._script("primitives/map_read", map_prefix(name), *([key] if key else []))
        return now, [
            MapEntry(found.decode(), value.decode(), int(written), _as_dict(fields, int))
            for found, value, written, fields in rows
        ]


class RedisLocks(_Primitive):
    def acquire(self, name: str, session: str) -> Op[tuple[str, int]]:
        holder, lease_left = yield from self._script("primitives/lock_acquire", name, session)
        return holder.decode(), lease_left


def _as_dict(words: list[bytes], decode: Callable[[bytes], Any]) -> dict[str, Any]:
    """Convert a hash as Redis gives it, which is a flat list of names and values."""
    return dict(zip(map(bytes.decode, words[::2]), map(decode, words[1::2]), strict=True))
