"""Lets a statement stop at a bound on bytes, although SQL's own LIMIT only counts rows.

In a file of named statements, `ROWS_TO_REACH(bytes, query, most)` stands for how many of the first `most` rows of
another named query it takes for their `size` column to add up to `bytes`. It is NULL if they add up to less.
`EXCEEDS(bytes, query, most)` stands for whether the query has more than `most` rows or more than `bytes`.
`PIECE_BYTES` stands for the usual bound.
"""

import re
from functools import cache

from treadle.engines.records import MAX_BATCH_BYTES
from treadle.engines.sqlite import scripts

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


@cache
def expanded(file: str, namespace: str) -> dict[str, str]:
    """Return a file's statements by name, with these macros written out."""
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
