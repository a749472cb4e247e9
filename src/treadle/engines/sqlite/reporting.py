"""What workers tell about themselves, in SQLite. Each method is one procedure or query from `sql/`."""

from collections.abc import Sequence
from typing import Any

from msgspec import json

from treadle.engines.ops import Blocking, Op
from treadle.engines.reporting import Addition
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database, call, read


class Statements:
    """Its writes are not synced: a power cut may lose the last moments of reporting, and never a job."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, query: str, *values: Any) -> Blocking:
        return Blocking(self._database.reader.use, read, self._query(query), values)

    def write(self, procedure: str, *values: Any) -> Blocking:
        return Blocking(self._database.relaxed.use, call, procedure, values)

    def _query(self, name: str) -> str:
        return scripts.queries("reporting_reads", self._database.namespace)[name]


class SQLiteLedgers:
    def __init__(self, database: Database) -> None:
        self._sql = Statements(database)

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        yield self._sql.write("add_to_ledgers", json.encode(additions).decode())  # an error means no write

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        now, rows = yield self._sql.read("ledger", ledger)
        return now, json.decode(rows)
