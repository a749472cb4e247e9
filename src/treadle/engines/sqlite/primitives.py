"""Logs, counters, maps and locks in SQLite. The procedures and queries are in `sql/primitives*.sql`.

A statement that fails has written nothing, so a `WriteId` is not needed here.
"""

from collections.abc import Mapping, Sequence

from msgspec import json

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.primitives import Chunk, Increment, MapEntry, Put, StoredChunk, WriteId, map_prefix
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.engines.sqlite.statements import Statements, as_json


class _Primitive:
    def __init__(self, statements: Statements) -> None:
        self._statements = statements


class SQLiteLogs(_Primitive):
    def append(self, write_id: WriteId, chunks: Sequence[Chunk]) -> Op[None]:
        yield self._statements.call("append_chunks", as_json(chunks))

    def read(self, after: Mapping[str, int]) -> Op[tuple[int, list[StoredChunk]]]:
        now, chunks = yield self._statements.read("chunks", as_json(after))
        return now, json.decode(chunks, type=list[StoredChunk])

    def delete(self, logs: Sequence[str]) -> Op[None]:
        yield from piece_by_piece(logs, self._delete_some) if logs else self._delete_some([])

    def _delete_some(self, logs: Sequence[str]) -> Op[tuple[int, None]]:
        count = yield self._statements.read("logs_in_one_piece", as_json(logs), len(logs))
        yield self._statements.call("delete_logs", as_json(logs[:count]))
        return count, None

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        end, was_live = yield self._statements.call("listen", listener, lease, answer=["listened"])
        return end, bool(was_live)


class SQLiteCounters(_Primitive):
    def add(self, write_id: WriteId, increments: Sequence[Increment]) -> Op[None]:
        yield self._statements.call("add_to_counters", as_json(increments))

    def read(self, table: str) -> Op[tuple[int, dict[str, list[float]]]]:
        rows: dict[str, list[float]] = {}
        first = ""
        while True:
            now, found = yield self._statements.read("counters", table, first, MAX_BATCH_JOBS)
            rows |= (page := json.decode(found))
            if len(page) < MAX_BATCH_JOBS:
                return now, rows
            first = max(page) + "\0"  # This is the first name that sorts after the page.


class SQLiteMaps(_Primitive):
    def write(self, name: str, key: str, change: Put | dict[str, int] | None) -> Op[None]:
        key = map_prefix(name) + key
        if change is None:
            yield self._statements.change("delete_map_entry", key)
        elif isinstance(change, Put):
            yield self._statements.call("put_map_entry", key, change.value, change.keep)
        else:
            yield self._statements.change("set_map_fields", key, as_json(change))

    def read(self, name: str, key: str | None = None) -> Op[tuple[int, list[MapEntry]]]:
        now, entries = yield self._statements.read("map_entries", map_prefix(name), key)
        return now, json.decode(entries, type=list[MapEntry])


class SQLiteLocks(_Primitive):
    def acquire(self, name: str, session: str) -> Op[tuple[str, int]]:
        yield self._statements.change("acquire_lock", name, session)
        holder, lease_left = yield self._statements.read("lock_holder", name)
        return holder, lease_left
