"""What workers tell about themselves, in SQLite. Each method is one procedure or query from `sql/`."""

from collections.abc import Sequence
from typing import Any

from msgspec import json

from treadle.engines.ops import Blocking, Op
from treadle.engines.reporting import ALL_JOURNALS_BYTES, JOURNAL_BYTES, Addition, Leaf, Notice, Posting
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database, call, read


class Statements:
    """Its writes are not synced: a power cut may lose the last moments of reporting, and never a job."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, query: str, *values: Any) -> Blocking:
        return Blocking(self._database.reader.use, read, self._query(query), values)

    def write(self, procedure: str, *values: Any, then: str = "") -> Blocking:
        """`then` names the query that reads its answer."""
        return Blocking(self._database.relaxed.use, call, procedure, values, then and self._query(then))

    def _query(self, name: str) -> str:
        return scripts.queries("reporting_reads", self._database.namespace)[name]


class SQLiteLedgers:
    def __init__(self, database: Database) -> None:
        self._sql = Statements(database)

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        yield self._sql.write("add_to_ledgers", _text(additions))  # an error means no write

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        now, rows = yield self._sql.read("ledger", ledger)
        return now, json.decode(rows)


class SQLiteRoster:
    def __init__(self, database: Database) -> None:
        self._sql = Statements(database)

    def check_in(self, name: str, text: str | None, keep: int | None) -> Op[dict[str, int]]:
        if text is not None:
            yield self._sql.write("post", name, text, keep)
        return json.decode((yield self._sql.read("orders", name)) or "{}", type=dict[str, int])

    def postings(self) -> Op[tuple[int, list[Posting]]]:
        now, rows = yield self._sql.read("postings")
        return now, json.decode(rows, type=list[Posting])

    def order(self, name: str, orders: dict[str, int]) -> Op[None]:
        yield self._sql.write("leave_orders", name, _text(orders))

    def remove(self, name: str) -> Op[None]:
        yield self._sql.write("unpost", name)

    def lead(self, group: str, session: str) -> Op[tuple[str, int]]:
        yield self._sql.write("take_lead", group, session)
        leader, lease_left = yield self._sql.read("leader", group)
        return leader, lease_left


class SQLiteJournals:
    def __init__(self, database: Database) -> None:
        self._sql = Statements(database)

    def append(self, sender: str, number: int, leaves: Sequence[Leaf]) -> Op[None]:
        yield self._sql.write("add_leaves", _text(leaves), JOURNAL_BYTES, ALL_JOURNALS_BYTES)

    def read(self, journal: str) -> Op[tuple[int, str]]:
        now, text = yield self._sql.read("journal", journal)
        return now, text or ""

    def remove(self, journals: Sequence[str]) -> Op[None]:
        yield self._sql.write("remove_journals", _text(journals), ALL_JOURNALS_BYTES)


class SQLiteFeed:
    def __init__(self, database: Database) -> None:
        self._sql = Statements(database)

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        end, was_live = yield self._sql.write("listen", listener, lease, then="listened")
        return end, bool(was_live)

    def tell(self, notices: Sequence[Notice]) -> Op[None]:
        yield self._sql.write("add_to_feed", _text(notices)[1:-1])

    def read(self, after: int) -> Op[tuple[int, int, list[Notice]]]:
        start, end, text = yield self._sql.read("feed", after)
        return start, end, json.decode(f"[{text}]", type=list[Notice])


def _text(value: object) -> str:
    return json.encode(value).decode()
