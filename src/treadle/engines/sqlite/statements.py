"""Runs the named statements of one SQL file, and procedures, as steps."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import json

from treadle.engines.ops import Blocking
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.atomic import Atomic, Statement
from treadle.engines.sqlite.database import Database, call, read


class Statements:
    """Makes steps from the named statements of one SQL file.

    Unless it is `durable`, its writes are not synced, so a power cut may lose the last of them.
    """

    def __init__(self, database: Database, file: str, *, durable: bool = True) -> None:
        self._database = database
        self.sql = scripts.queries(file, database.namespace)
        self._writer = database.durable if durable else database.relaxed

    def read(self, query: str, *values: Any, **words: str) -> Blocking:
        """Return a step that runs a query and gives its one row. `words` fill the braces in the query's text."""
        sql = self.sql[query].format(**words) if words else self.sql[query]
        return Blocking(self._database.reader.use, read, sql, values)

    def change(self, statement: str, *values: Any) -> Blocking:
        """Return a step that runs a statement and gives the number of rows that it changed."""
        return Blocking(self.write_now, changes, self.sql[statement], values)

    def call(self, procedure: str, *values: Any, answer: Sequence[Any] = ()) -> Blocking:
        """Return a step that calls a procedure. `answer` is the name of a query for the reply, and then its values."""
        query = (self.sql[answer[0]], *answer[1:]) if answer else ()
        return Blocking(self.write_now, call, procedure, values, *query)

    def write_now(self, action: Callable[..., Any], *args: Any) -> Any:
        self._database.trim_wal()
        return self._writer.use(action, *args)


@Atomic
def changes(statement: str, values: Sequence[Any]) -> Sequence[Statement]:
    """Run a statement, and give the number of rows that it changed."""
    return ((statement, values), ("SELECT changes()", ()))


def as_json(value: object) -> str:
    return json.encode(value).decode()


def to_hex(blobs: Sequence[bytes]) -> list[str]:
    return list(map(bytes.hex, blobs))


def from_hex(texts: Sequence[str]) -> list[bytes]:
    return list(map(bytes.fromhex, texts))
