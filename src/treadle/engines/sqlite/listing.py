"""A page of jobs. SQLite steps over every row before an offset, so a deep page needs the cheapest steps."""

from collections.abc import Callable
from typing import Any

from msgspec import json

from treadle.engines.ops import Blocking, Op
from treadle.engines.records import Query

_DEEP = 10_000
_MOST_MERGED = {"created": 16, "priority": 400}  # index ranges; with more, a scan or a sort is quicker


class Listing:
    def __init__(
        self,
        queries: dict[str, str],
        ask: Callable[[str, dict[str, Any]], Blocking],
        query: Query,
        states: str,
    ) -> None:
        self._queries = queries
        self._ask = ask
        self._query = query
        self._filters = {"states": states, "queue": query.queue, "task": query.task}

    def page(self, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        """Its keys, and how many jobs match in all."""
        sort, descending = self._query.sort, self._query.descending
        if offset + limit <= _DEEP:
            return (yield from self._read(self._queries[f"keys_by_{sort}"], descending, offset, limit))
        ranges, total = yield self._ask(self._select("ranges"), self._filters)
        if offset >= total:
            return [], total
        if len(ranges := json.decode(ranges)) > _MOST_MERGED[sort]:
            keys = self._queries["keys_by_scan" if sort == "created" else "keys_by_priority"]
        else:
            parts = (
                self._queries[f"range_by_{sort}"].format(state=state, line=line) for state, line in ranges
            )
            keys = f"{' UNION ALL '.join(parts)} {self._queries[f'merge_by_{sort}']}"
        if 2 * offset < total:
            return (yield from self._read(keys, descending, offset, limit))
        limit = min(limit, total - offset)
        found, total = yield from self._read(keys, not descending, total - offset - limit, limit)
        return found[::-1], total

    def _read(self, keys: str, descending: bool, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        forwards, backwards = ("DESC", "ASC") if descending else ("ASC", "DESC")
        sql = self._select("page").format(keys=keys.format(forwards=forwards, backwards=backwards))
        found, total = yield self._ask(sql, self._filters | {"offset": offset, "limit": limit})
        return json.decode(found), total

    def _select(self, what: str) -> str:
        return f"{self._queries['matching']} {self._queries[what]}"
