"""Priority queues in SQLite. Each method is one statement from `sql/collections.sql`, or one procedure."""

import math
from collections.abc import Sequence

from msgspec import Raw, json

from treadle.engines.ops import Op
from treadle.engines.priority_queues import Ranked
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import Statements, as_json, from_hex, to_hex


class SQLitePriorityQueues:
    def __init__(self, database: Database) -> None:
        self._statements = Statements(database, "collections")

    def names(self) -> Op[list[str]]:
        return json.decode((yield self._statements.read("queue_names")), type=list[str])

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        # JSON has no infinity, but SQLite reads a number that is too large as one.
        rows = as_json(
            [
                (item.hex(), priority if math.isfinite(priority) else _infinite(priority))
                for item, priority in items
            ]
        )
        added: int = yield self._statements.change("push", name, rows)
        return added

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        taken = yield self._statements.call("pop_items", name, count, descending, answer=["taken"])
        return from_hex(json.decode(taken))

    def peek(self, name: str, offset: int, count: int, descending: bool) -> Op[list[Ranked]]:
        order = "DESC" if descending else "ASC"
        return _ranked((yield self._statements.read("peek", name, offset, count, order=order)))

    def count(self, name: str, low: float, high: float) -> Op[int]:
        count: int = yield self._statements.read("count", name, float(low), float(high))
        return count

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        staged = yield self._statements.call(
            "stage_items", name, as_json(to_hex(items)), answer=["staged", "queue", name]
        )
        return staged and (staged[0], _ranked(staged[1]))

    def unstage(self, name: str, number: int) -> Op[None]:
        yield self._statements.change("unstage_items", name, number)


_decode_ranked = json.Decoder(float_hook=float).decode


def _ranked(rows: str) -> list[Ranked]:
    return [(bytes.fromhex(item), priority) for item, priority in _decode_ranked(rows)]


def _infinite(priority: float) -> Raw:
    return Raw(b"9e999" if priority > 0 else b"-9e999")
