"""Lets a statement stop at a bound on bytes, although SQL's own LIMIT only counts rows.

In a file of named statements, `ROWS_TO_REACH(bytes, query, most)` stands for how many of the first `most` rows of
another named query it takes for their `size` column to add up to `bytes`. It is NULL if they add up to less.
`EXCEEDS(bytes, query, most)` stands for whether the query has more than `most` rows or more than `bytes`.
`PIECE_BYTES` stands for the usual bound.
"""

import re
from functools import cache
from typing import Any

from msgspec import json

from treadle.engines.ops import Blocking
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.batches import split
from treadle.engines.sqlite.database import Database, read
from treadle.engines.sqlite.statements import Statements

_MACRO = re.compile(r"(ROWS_TO_REACH|EXCEEDS)\(([^,]+), (\w+), ([^)]+)\)")

# A running sum is slow, so it is taken only if some row is larger than its share. Each part stops at its first match.
_ROWS_TO_REACH = """(
  SELECT (
    SELECT seen FROM (
      SELECT count(*) OVER so_far AS seen, sum(size) OVER so_far AS total
      FROM ({query} LIMIT {most}) WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
    )
    WHERE total >= {bytes} LIMIT 1
  )
  WHERE EXISTS (SELECT 1 FROM ({query} LIMIT {most}) WHERE size * {most} >= {bytes})
)"""
_EXCEEDS = "({rows_to_pass} IS NOT NULL OR EXISTS (SELECT 1 FROM ({query} LIMIT 1 OFFSET {most})))"


class BoundedStatements(Statements):
    """Runs the named statements of a file that uses these macros."""

    def __init__(self, database: Database, file: str, *, durable: bool = True) -> None:
        super().__init__(database, file, durable=durable)
        self.sql = _expanded(file, database.namespace)

    def change_and_read(self, statement: str, *values: Any, answer: str, **words: str) -> Blocking:
        """Run a statement that works out a procedure's arguments and calls it. Gives the row of the query `answer`.

        That query must read only temporary tables. It then never finds the store locked, which would repeat the change.
        """
        sql = self.sql[statement].format(**words) if words else self.sql[statement]
        return Blocking(self.write_now, read, f"{sql}; {self.sql[answer]}", values)


@cache
def _expanded(file: str, namespace: str) -> dict[str, str]:
    written = scripts.queries(file, namespace)

    def expand_macro(match: re.Match[str]) -> str:
        macro, size, name, most = match.groups()
        words = {"query": written[name], "most": most}
        if macro == "ROWS_TO_REACH":
            return _ROWS_TO_REACH.format(bytes=size, **words)
        return _EXCEEDS.format(rows_to_pass=_ROWS_TO_REACH.format(bytes=f"{size} + 1", **words), **words)

    def expand(text: str) -> str:
        text = _MACRO.sub(expand_macro, text).replace("PIECE_BYTES", str(MAX_BATCH_BYTES))
        # SQLite compiles a statement again at every run if its LIMIT is a bare parameter.
        return re.sub(r"LIMIT \?\d+", r"\g<0> + 0", text)

    return {name: expand(text) for name, text in written.items()}


def unjoin(sizes: str, joined: bytes | None) -> list[bytes]:
    """Return the values that a query gave as a JSON array of their sizes and one joined blob."""
    return split(joined, json.decode(sizes))
