"""Runs the named statements of one SQL file, and procedures, as steps."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from msgspec import json

from treadle.engines.ops import Blocking
from treadle.engines.sqlite.atomic import Atomic, Statement
from treadle.engines.sqlite.bounds import expanded
from treadle.engines.sqlite.database import Channel, Database, call, read

Use: TypeAlias = Callable[..., Any]
"""`Channel.use`, or a function that does something first and then calls that."""


class Statements:
    """Makes steps from the named statements of one SQL file.

    Unless it is `durable`, its writes are not synced, so a power cut may lose the last of them.
    """

    def __init__(
        self, database: Database, file: str, *, durable: bool = True, use: Use = Channel.use
    ) -> None:
        self._database = database
        self._use = use
        self.sql = expanded(file, database.namespace)
        self._writer = database.durable if durable else database.relaxed

    def read(self, query: str, *values: Any, **words: str) -> Blocking:
        """Return a step that runs a query and gives its one row. `words` fill the braces in the query's text."""
        sql = self.sql[query].format(**words) if words else self.sql[query]
        return Blocking(self._use, self._database.reader, read, sql, values)

    def change(self, statement: str, *values: Any) -> Blocking:
        """Return a step that runs a statement and gives the number of rows that it changed."""
        return Blocking(self.write_now, changes, self.sql[statement], values)

    def call(self, procedure: str, *values: Any, answer: Sequence[Any] = ()) -> Blocking:
        """Return a step that calls a procedure. `answer` is the name of a query for the reply, and then its values."""
        query = (self.sql[answer[0]], *answer[1:]) if answer else ()
        return Blocking(self.write_now, call, procedure, values, *query)

    def change_and_read(self, statement: str, *values: Any, answer: str, **words: str) -> Blocking:
        """Run a statement that works out a procedure's arguments and calls it. Gives the row of the query `answer`.

        That query must read only temporary tables. It then never finds the store locked, which would repeat the change.
        """
        sql = self.sql[statement].format(**words) if words else self.sql[statement]
        return Blocking(self.write_now, read, f"{sql}; {self.sql[answer]}", values)

    def write_now(self, action: Callable[..., Any], *args: Any) -> Any:
        self._database.trim_wal()
        return self._use(self._writer, action, *args)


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
