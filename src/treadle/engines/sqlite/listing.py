"""Reads one page of a listing of jobs.

SQLite steps over every row before an offset. So a deep page merges ranges of an index, which makes those steps cheap,
and a page in the second half is read backwards from the end.
"""

from collections.abc import Callable

from msgspec import json

from treadle.engines.ops import Blocking, Op
from treadle.engines.records import Query

_DEEP = 10_000
_MOST_MERGED = {"created": 16, "priority": 400}  # With more index ranges, a scan or a sort is quicker.


def read_page(
    sql: dict[str, str], ask: Callable[..., Blocking], query: Query, states: str, offset: int, limit: int
) -> Op[tuple[list[int], int]]:
    """Return the keys of one page, and how many jobs match in all.

    `sql` holds the named queries, and `ask` makes the step that runs one. `states` has the query's states as stored.
    """
    sort = query.sort
    filters = {"states": states, "queue": query.queue, "task": query.task}

    if query.tag:
        page = sql["tagged_page"].format(order=_directed(sql[f"merge_by_{sort}"], query.descending))
        terms = filters | {"tag": query.tag, "offset": offset, "limit": limit}
        found, total = yield ask(f"{sql['tag_counts']} {page}", terms)
        return json.decode(found), total

    def read(keys: str, descending: bool, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        page = sql["page"].format(keys=_directed(keys, descending))
        found, total = yield ask(f"{sql['matching']} {page}", filters | {"offset": offset, "limit": limit})
        return json.decode(found), total

    if offset + limit <= _DEEP:
        return (yield from read(sql[f"keys_by_{sort}"], query.descending, offset, limit))
    ranges, total = yield ask(f"{sql['matching']} {sql['ranges']}", filters)
    if offset >= total:
        return [], total
    if len(ranges := json.decode(ranges)) > _MOST_MERGED[sort]:
        keys = sql["keys_by_scan" if sort == "created" else "keys_by_priority"]
    else:
        parts = (sql[f"range_by_{sort}"].format(state=state, line=line) for state, line in ranges)
        keys = f"{' UNION ALL '.join(parts)} {sql[f'merge_by_{sort}']}"
    if 2 * offset < total:
        return (yield from read(keys, query.descending, offset, limit))
    limit = min(limit, total - offset)
    found, total = yield from read(keys, not query.descending, total - offset - limit, limit)
    return found[::-1], total


def _directed(sql: str, descending: bool) -> str:
    forwards, backwards = ("DESC", "ASC") if descending else ("ASC", "DESC")
    return sql.format(forwards=forwards, backwards=backwards)
