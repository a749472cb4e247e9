"""Keys and values in SQLite. Each method is one statement from `sql/keyspace.sql`."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import json

from treadle.engines.bounds import piece_by_piece
from treadle.engines.keyspace import SPACES, Keyspace, KeyValue, Space
from treadle.engines.ops import Blocking, Op, run
from treadle.engines.sqlite.batches import spans, unjoin
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import Statements, as_json, changes

_SWEPT_AT_ONCE = 2000
_SCANNED_AT_ONCE = 5000
_SWEEP_EVERY = 0.01


class SQLiteKeyspace(Keyspace):
    def __init__(self, database: Database, space: Space) -> None:
        self._database = database
        self._space = SPACES.index(space)
        self._statements = Statements(database, "keyspace")
        self._sql = self._statements.sql
        self._sweep_at = 0.0

    def read_now(self, key: str) -> bytes | None:
        data: bytes | None = self._database.reader.read(self._sql["get"], (self._space, key))
        return data

    def write_now(self, key: str, data: bytes, lifetime: int | None) -> None:
        self._change("set", key, data, lifetime)

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        if len(keys) == 1:  # A single value needs no bound, and this query is quicker.
            return [(yield self._read("get", keys[0]))]
        return [data or None for data in unjoin(*(yield self._read("read", as_json(keys), len(keys))))]

    def write(self, values: Sequence[KeyValue]) -> Op[None]:
        yield from piece_by_piece(values, self._write_some)

    def _write_some(self, values: Sequence[KeyValue]) -> Op[tuple[int, None]]:
        """Replacing a large value takes as long as deleting it, so the old values count towards the bound."""
        if len(values) == 1:
            yield Blocking(self._change, "set", *values[0])
            return 1, None
        keys, blobs, lifetimes = zip(*values, strict=True)
        count = yield self._read("fitting", as_json(keys), len(keys))
        taken = list(blobs[:count])
        rows = list(zip(keys, spans(taken), lifetimes, strict=False))
        yield Blocking(self._change, "write", as_json(rows), b"".join(taken))
        return count, None

    def delete(self, keys: Sequence[str]) -> Op[bool]:
        if len(keys) == 1:  # A single value needs no bound, and this statement is quicker.
            return bool((yield Blocking(self._change, "delete", keys[0])))
        return any((yield from piece_by_piece(keys, self._delete_some, len(keys))))

    def _delete_some(self, keys: Sequence[str]) -> Op[tuple[int, int]]:
        count = yield self._read("fitting", as_json(keys), len(keys))
        return count, (yield Blocking(self._change, "delete_many", as_json(keys[:count])))

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        return json.decode((yield self._read("lifetimes", as_json(keys))), type=list[int])

    def expire(self, key: str, lifetime: int | None) -> Op[bool]:
        return bool((yield Blocking(self._change, "expire", key, lifetime)))

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        return bool((yield Blocking(self._call, "swap_entry", key, old, new, lifetime)))

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        total: int | None = yield Blocking(self._call, "incr", key, by, lifetime)
        return total

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        stride = min(stride, _SCANNED_AT_ONCE)
        keys = json.decode((yield self._read("scan", prefix, position, stride)))
        return keys, keys[-1] if len(keys) == stride else None

    def size(self) -> Op[int]:
        size: int = yield self._read("size")
        return size

    def _read(self, query: str, *values: Any) -> Blocking:
        return self._statements.read(query, self._space, *values)

    def _change(self, statement: str, *values: Any) -> Any:
        self._sweep()
        if statement in ("set", "write"):
            self._check_room(values)
        return self._statements.write_now(changes, self._sql[statement], (self._space, *values))

    def _call(self, procedure: str, *values: Any) -> Any:
        self._sweep()
        self._check_room(values)
        return self._statements.call(procedure, self._space, *values, answer=["counted"]).run()

    def _check_room(self, values: Sequence[Any]) -> None:
        """Refuse users' values if the disk is nearly full.

        Treadle's own keys are exempt. They are small, and some of them must be written before a job can be deleted.
        """
        if SPACES[self._space] == "store":
            run(self._database.check_room(sum(len(value) for value in values if type(value) is bytes)))

    def _sweep(self) -> None:
        """Delete a piece of the expired keys. While any are left every write does this, so they cannot pile up."""
        if time.monotonic() > self._sweep_at:
            swept = self._database.relaxed.use(changes, self._sql["sweep"], (_SWEPT_AT_ONCE,))
            self._sweep_at = 0 if swept else time.monotonic() + _SWEEP_EVERY
