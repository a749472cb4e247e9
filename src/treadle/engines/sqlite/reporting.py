"""What workers tell about themselves, in SQLite. Each method is one procedure or query from `sql/`."""

from collections.abc import Sequence

from msgspec import json

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS
from treadle.engines.reporting import ALL_JOURNALS_BYTES, JOURNAL_BYTES, Addition, Leaf, Notice, Posting
from treadle.engines.sqlite.bounds import BoundedStatements
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import as_json


class _Section:
    """A power cut may lose the last moments of reporting, and never a job."""

    def __init__(self, database: Database) -> None:
        self._statements = BoundedStatements(database, "reporting_reads", durable=False)


class SQLiteLedgers(_Section):
    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        yield self._statements.call("add_to_ledgers", as_json(additions))  # an error means no write

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        rows: dict[str, list[float]] = {}
        first = ""
        while True:
            now, found = yield self._statements.read("ledger", ledger, first, MAX_BATCH_JOBS)
            rows |= (page := json.decode(found))
            if len(page) < MAX_BATCH_JOBS:
                return now, rows
            first = max(page) + "\0"  # the first name that sorts after it


class SQLiteRoster(_Section):
    def check_in(self, name: str, text: str | None, keep: int | None) -> Op[dict[str, int]]:
        if text is not None:
            yield self._statements.call("post", name, text, keep)
        return json.decode((yield self._statements.read("orders", name)) or "{}", type=dict[str, int])

    def postings(self) -> Op[tuple[int, list[Posting]]]:
        now, rows = yield self._statements.read("postings")
        return now, json.decode(rows, type=list[Posting])

    def order(self, name: str, orders: dict[str, int]) -> Op[None]:
        yield self._statements.call("leave_orders", name, as_json(orders))

    def remove(self, name: str) -> Op[None]:
        yield self._statements.call("unpost", name)

    def lead(self, group: str, session: str) -> Op[tuple[str, int]]:
        yield self._statements.call("take_lead", group, session)
        leader, lease_left = yield self._statements.read("leader", group)
        return leader, lease_left


class SQLiteJournals(_Section):
    def append(self, sender: str, number: int, leaves: Sequence[Leaf]) -> Op[None]:
        yield self._statements.call(
            "add_leaves", as_json(leaves), JOURNAL_BYTES, ALL_JOURNALS_BYTES, MAX_BATCH_BYTES
        )

    def read(self, journal: str) -> Op[tuple[int, str]]:
        now, text = yield self._statements.read("journal", journal)
        return now, text or ""

    def existing(self, journals: Sequence[str]) -> Op[set[str]]:
        return json.decode((yield self._statements.read("existing", as_json(journals))), type=set[str])

    def remove(self, journals: Sequence[str]) -> Op[None]:
        if journals:
            yield from piece_by_piece(journals, self._remove_some)
        else:
            yield from self._remove_some([])

    def _remove_some(self, journals: Sequence[str]) -> Op[tuple[int, None]]:
        count = yield self._statements.read("fitting_journals", as_json(journals), len(journals))
        yield self._statements.call(
            "remove_journals", as_json(journals[:count]), ALL_JOURNALS_BYTES, MAX_BATCH_BYTES
        )
        return count, None


class SQLiteFeed(_Section):
    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        end, was_live = yield self._statements.call("listen", listener, lease, answer=["listened"])
        return end, bool(was_live)

    def tell(self, notices: Sequence[Notice]) -> Op[None]:
        yield self._statements.call("add_to_feed", as_json(notices)[1:-1])

    def read(self, after: int) -> Op[tuple[int, int, list[Notice]]]:
        start, end, text = yield self._statements.read("feed", after)
        return start, end, json.decode(f"[{text}]", type=list[Notice])
