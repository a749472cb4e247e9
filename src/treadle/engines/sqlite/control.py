"""Lanes and groups of failures in SQLite. The procedures and queries are in `sql/control*.sql`."""

from collections.abc import Sequence

from msgspec import json

from treadle.engines.failures import FailureTally, Filing
from treadle.engines.lanes import LaneBacklog, QuotaUse
from treadle.engines.ops import Op
from treadle.engines.sqlite.statements import Statements, as_json


class SQLiteLanes:
    def __init__(self, statements: Statements) -> None:
        self._statements = statements

    def pause(self, lane: str, duration: int | None) -> Op[None]:
        yield self._statements.call("pause_lane", lane, duration)

    def resume(self, lane: str) -> Op[None]:
        yield self._statements.call("resume_lane", lane)

    def paused(self) -> Op[dict[str, int | None]]:
        return json.decode((yield self._statements.read("paused_lanes")), type=dict[str, int | None])

    def unpark(self, lanes: Sequence[str]) -> Op[None]:
        yield self._statements.call("unpark_lanes", as_json(lanes))

    def backlogs(self, after: LaneBacklog | None) -> Op[list[LaneBacklog]]:
        start = (after.line, after.lane) if after else ("", "")
        return json.decode((yield self._statements.read("backlogs", *start)), type=list[LaneBacklog])

    def oldest_without_lane(self, line: str) -> Op[int | None]:
        key: int | None = yield self._statements.read("oldest_without_lane", line)
        return key

    def use_of(self, quotas: Sequence[str]) -> Op[list[QuotaUse]]:
        return json.decode((yield self._statements.read("quota_use", as_json(quotas))), type=list[QuotaUse])

    def shorten_starts(self, quotas: Sequence[str], by: int, longest: int) -> Op[None]:
        yield self._statements.call("shorten_starts", as_json(quotas), by, longest)


class SQLiteFailures:
    def __init__(self, statements: Statements) -> None:
        self._statements = statements

    def tallies(self) -> Op[tuple[list[FailureTally], int]]:
        groups, failed = yield self._statements.read("failure_tallies")
        return json.decode(groups, type=list[FailureTally]), failed

    def keys(self, group: str, offset: int, limit: int) -> Op[list[int]]:
        return json.decode((yield self._statements.read("failed_keys", group, offset, limit)), type=list[int])

    def file(self, filings: Sequence[Filing]) -> Op[None]:
        yield self._statements.call("file_failures", as_json(filings))
