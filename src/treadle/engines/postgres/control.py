"""Lanes and groups of failures in PostgreSQL. Each method calls one function from `sql/control.sql`."""

from collections.abc import Sequence

from treadle.engines.failures import FailureTally, Filing
from treadle.engines.lanes import LaneBacklog, QuotaUse
from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import as_json, decoder_for
from treadle.engines.postgres.wire import Wire

_BACKLOGS = decoder_for(list[LaneBacklog])
_USES = decoder_for(list[QuotaUse])
_TALLIES = decoder_for(tuple[list[FailureTally], int])


class PostgresLanes:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def pause(self, lane: str, duration: int | None) -> Op[None]:
        yield from self._wire.write("pause_lane", lane, duration)

    def resume(self, lane: str) -> Op[None]:
        yield from self._wire.write("resume_lane", lane)

    def paused(self) -> Op[dict[str, int | None]]:
        return dict((yield from self._wire.read("read_paused_lanes"))[0])

    def unpark(self, lanes: Sequence[str]) -> Op[None]:
        yield from self._wire.write("unpark_lanes", as_json(lanes))

    def backlogs(self, after: LaneBacklog | None) -> Op[list[LaneBacklog]]:
        start = (after.line, after.lane) if after else ("", "")
        return list((yield from self._wire.read("read_backlogs", *start, decoder=_BACKLOGS))[0])

    def oldest_without_lane(self, line: str) -> Op[int | None]:
        key: int | None = (yield from self._wire.read("oldest_without_lane", line))[0]
        return key

    def use_of(self, quotas: Sequence[str]) -> Op[list[QuotaUse]]:
        return list((yield from self._wire.read("read_quota_use", as_json(quotas), decoder=_USES))[0])

    def shorten_starts(self, quotas: Sequence[str], by: int, longest: int) -> Op[None]:
        yield from self._wire.write("shorten_starts", as_json(quotas), by, longest)


class PostgresFailures:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def tallies(self) -> Op[tuple[list[FailureTally], int]]:
        (groups, failed), _ = yield from self._wire.read("read_failure_tallies", decoder=_TALLIES)
        return groups, failed

    def keys(self, group: str, offset: int, limit: int) -> Op[list[int]]:
        return list((yield from self._wire.read("read_failed_keys", group, offset, limit))[0])

    def file(self, filings: Sequence[Filing]) -> Op[None]:
        yield from self._wire.write("file_failures", as_json(filings))
