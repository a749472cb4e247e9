"""Logs, counters, maps and locks in PostgreSQL. Each method calls one function from `sql/primitives.sql`."""

from collections.abc import Mapping, Sequence

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import as_json, decoder_for, texts
from treadle.engines.postgres.wire import Wire
from treadle.engines.primitives import Chunk, Increment, MapEntry, Put, StoredChunk, WriteId
from treadle.engines.records import MAX_BATCH_JOBS

_ENTRIES = decoder_for(tuple[int, list[MapEntry]])


class _Primitive:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire


class PostgresLogs(_Primitive):
    def append(self, write_id: WriteId, chunks: Sequence[Chunk]) -> Op[None]:
        described = as_json([(chunk.log, chunk.keep) for chunk in chunks])
        yield from self._wire.write(
            "append_chunks", *write_id, described, texts(chunk.text for chunk in chunks)
        )

    def read(self, after: Mapping[str, int]) -> Op[tuple[int, list[StoredChunk]]]:
        (now, rows), found = yield from self._wire.read("read_chunks", as_json(after))
        return now, [StoredChunk(log, at, text.decode()) for (log, at), text in zip(rows, found, strict=True)]

    def delete(self, logs: Sequence[str]) -> Op[None]:
        yield from piece_by_piece(logs, self._delete_some) if logs else self._delete_some([])

    def _delete_some(self, logs: Sequence[str]) -> Op[tuple[int, None]]:
        return (yield from self._wire.write("delete_logs", as_json(logs)))[0], None

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        (end, was_live), _ = yield from self._wire.write("listen_to_events", listener, lease)
        return end, was_live


class PostgresCounters(_Primitive):
    def add(self, write_id: WriteId, increments: Sequence[Increment]) -> Op[None]:
        yield from self._wire.write("add_to_counters", *write_id, as_json(increments))

    def read(self, table: str) -> Op[tuple[int, dict[str, list[float]]]]:
        rows: dict[str, list[float]] = {}
        while True:
            (now, page), _ = yield from self._wire.read("read_counters", table, max(rows, default=""))
            rows |= page
            if len(page) < MAX_BATCH_JOBS:
                return now, rows


class PostgresMaps(_Primitive):
    def write(self, name: str, key: str, change: Put | dict[str, int] | None) -> Op[None]:
        if isinstance(change, Put):
            yield from self._wire.write("write_map", name, key, change.value, change.keep, None)
        else:
            yield from self._wire.write(
                "write_map", name, key, None, None, None if change is None else as_json(change)
            )

    def read(self, name: str, key: str | None = None) -> Op[tuple[int, list[MapEntry]]]:
        (now, entries), _ = yield from self._wire.read("read_map", name, key, decoder=_ENTRIES)
        return now, entries


class PostgresLocks(_Primitive):
    def acquire(self, name: str, session: str) -> Op[tuple[str, int]]:
        (holder, lease_left), _ = yield from self._wire.write("acquire_lock", name, session)
        return holder, lease_left
