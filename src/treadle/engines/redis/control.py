"""Lanes and groups of failures in Redis. Each method runs one script from `lua/lanes/` or `lua/failures/`."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import msgpack

from treadle.engines.failures import FailureTally, Filing
from treadle.engines.lanes import LaneBacklog, QuotaUse
from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_JOBS


class RedisLanes:
    def __init__(self, run_script: Callable[..., Op[Any]]) -> None:
        self._script = run_script

    def pause(self, lane: str, duration: int | None) -> Op[None]:
        return self._script("lanes/pause", lane, *([] if duration is None else [duration]), writes=True)

    def resume(self, lane: str) -> Op[None]:
        return self._script("lanes/unpark", 1, lane, writes=True)

    def paused(self) -> Op[dict[str, int | None]]:
        words = yield from self._script("lanes/paused")
        pauses = zip(words[::2], words[1::2], strict=True)
        return {lane.decode(): None if until == b"inf" else int(float(until)) for lane, until in pauses}

    def unpark(self, lanes: Sequence[str]) -> Op[None]:
        return self._script("lanes/unpark", 0, *lanes, writes=True)

    def backlogs(self, after: LaneBacklog | None) -> Op[list[LaneBacklog]]:
        rows = yield from self._script("lanes/backlogs", f"{after.line}\t{after.lane}" if after else "")
        named = ((name.decode().rpartition("\t"), jobs, first) for name, jobs, first in rows)
        return [LaneBacklog(line, lane, jobs, int(first)) for (line, _, lane), jobs, first in named]

    def oldest_without_lane(self, line: str) -> Op[int | None]:
        return self._script("lanes/oldest_without", line)

    def use_of(self, quotas: Sequence[str]) -> Op[list[QuotaUse]]:
        return [QuotaUse(*row) for row in (yield from self._script("lanes/quota_use", *quotas))]

    def shorten_starts(self, quotas: Sequence[str], by: int, longest: int) -> Op[None]:
        return self._script("lanes/shorten_starts", by, longest, *quotas, writes=True)


class RedisFailures:
    def __init__(self, run_script: Callable[..., Op[Any]]) -> None:
        self._script = run_script

    def tallies(self) -> Op[tuple[list[FailureTally], int]]:
        rows, failed = yield from self._script("failures/tallies")
        return [FailureTally(group.decode(), *numbers) for group, *numbers in rows], failed

    def keys(self, group: str, offset: int, limit: int) -> Op[list[int]]:
        keys: list[int] = []
        for first in range(offset, offset + limit, 2 * MAX_BATCH_JOBS):
            last = min(first + 2 * MAX_BATCH_JOBS, offset + limit) - 1
            keys += map(int, (yield from self._script("failures/keys", group, first, last)))
            if offset + len(keys) <= last:
                break
        return keys

    def file(self, filings: Sequence[Filing]) -> Op[None]:
        return self._script("failures/file", msgpack.encode(filings), writes=True)
