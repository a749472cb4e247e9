"""The limits that operators set at run time. They are one value in the private keyspace, which workers poll."""

from collections import defaultdict

from msgspec import msgpack

from treadle.client.lanes import read_lane_backlogs
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_JOBS, MICRO, split_line
from treadle.policy.throttling import Limit, Overrides, TaskLimits

KEY = "limits"
_ROOM_FOR_MARGIN = MICRO // 4  # A worker makes each start count for a little longer than the period.


def read_stored(engine: Engine) -> Op[bytes | None]:
    return (yield from engine.keyspaces["private"].read([KEY]))[0]


def decode_overrides(stored: bytes | None) -> Overrides:
    return msgpack.decode(stored, type=Overrides) if stored else {}


def read_overrides(engine: Engine) -> Op[Overrides]:
    return decode_overrides((yield from read_stored(engine)))


def loosen(engine: Engine, old: TaskLimits, new: TaskLimits) -> Op[None]:
    """Free what waits only because of a task's old limits: parked lanes, and starts that count for a longer period."""
    if old.limit != new.limit:
        yield from _shorten_starts(engine, [new.quota], old.limit, new.limit)
    lanes = set(old.lanes | new.lanes)
    if old.lane_limit != new.lane_limit:
        waiting = yield from read_lane_backlogs(engine)
        lanes |= {"", *(each.lane for each in waiting if split_line(each.line)[1] == new.task)}
    changes = defaultdict[tuple[Limit | None, Limit | None], list[str]](list)
    for lane in lanes:
        if (before := old.for_lane(lane)) != (after := new.for_lane(lane)):
            changes[before, after].append(lane)
    for (before, after), changed in changes.items():
        for first in range(0, len(changed), MAX_BATCH_JOBS):
            piece = changed[first : first + MAX_BATCH_JOBS]
            yield from _shorten_starts(engine, list(map(new.quota_of_lane, piece)), before, after)
            yield from engine.lanes.unpark(piece)


def _shorten_starts(engine: Engine, quotas: list[str], old: Limit | None, new: Limit | None) -> Op[None]:
    before, after = (round(((limit and limit.starts_and_period()[1]) or 0) * MICRO) for limit in (old, new))
    if after:
        yield from engine.lanes.shorten_starts(quotas, max(0, before - after), after + _ROOM_FOR_MARGIN)
