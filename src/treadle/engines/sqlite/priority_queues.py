"""Priority queues in SQLite. Each method is one statement from `sql/collections.sql`, or one procedure."""

import math
from collections.abc import Sequence
from itertools import chain

from msgspec import Raw, json

from treadle.engines.bounds import page_by_page
from treadle.engines.ops import Op
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.engines.sqlite.batches import spans, unjoin
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import Statements, as_json


class SQLitePriorityQueues:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statements = Statements(database, "collections")

    def names(self) -> Op[list[str]]:
        def read(after: str | None) -> Op[tuple[list[str], str | None]]:
            names = json.decode((yield self._statements.read("queue_names", after or "", MAX_BATCH_JOBS)))
            return names, names[-1] if len(names) == MAX_BATCH_JOBS else None

        return list(chain.from_iterable((yield from page_by_page(read))))

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        blobs = [item for item, _ in items]
        yield from self._database.check_room(2 * sum(map(len, blobs)))  # Each item is in an index too.
        # JSON has no infinity, but SQLite reads a number that is too large as one.
        priorities = [each if math.isfinite(each) else _infinite(each) for _, each in items]
        rows = as_json(list(zip(spans(blobs), priorities, strict=True)))
        added: int = yield self._statements.change("push", name, rows, b"".join(blobs))
        return added

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        if count == 1:  # A single item needs no bound, and this call is quicker.
            _, *taken = yield self._statements.call("pop_items", name, 1, descending, answer=["taken"])
        else:
            _, *taken = yield self._statements.change_and_read(
                "pop", name, count, descending, answer="taken", order=_order(descending)
            )
        return unjoin(*taken)

    def peek(
        self,
        name: str,
        offset: int,
        count: int,
        descending: bool,
        after: Ranked | None = None,
        *,
        ranked: bool = True,
    ) -> Op[list[Ranked]]:
        # SQLite steps over every row before an offset, but goes straight to an item.
        values = (0, count, *after) if after else (offset, count)
        condition = f"AND (priority, item) {'<' if descending else '>'} (?5, ?4)" if after else ""
        priorities, *items = yield self._statements.read(
            "peek", name, *values, order=_order(descending), after=condition
        )
        return list(zip(unjoin(*items), _decode_ranked(priorities), strict=True))

    def count(self, name: str, low: float, high: float) -> Op[int]:
        count: int = yield self._statements.read("count", name, float(low), float(high))
        return count

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        answer, packed = ("staged_items", name), (as_json(spans(list(items))), b"".join(items))
        change = self._statements.call("stage_items", name, *packed, answer=answer)
        staged = yield change if items else self._statements.read(*answer)
        return staged and (staged[0], _ranked(staged[1]))

    def unstage(self, name: str, number: int) -> Op[None]:
        yield self._statements.change("unstage_items", name, number)


_decode_ranked = json.Decoder(float_hook=float).decode


def _ranked(rows: str) -> list[Ranked]:
    return [(bytes.fromhex(item), priority) for item, priority in _decode_ranked(rows)]


def _order(descending: bool) -> str:
    return "DESC" if descending else "ASC"


def _infinite(priority: float) -> Raw:
    return Raw(b"9e999" if priority > 0 else b"-9e999")
