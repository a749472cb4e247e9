"""The limits that operators set at run time. They are one value in the private keyspace, which workers poll."""

from msgspec import msgpack

from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO
from treadle.policy.throttling import Limit, Overrides, TaskLimits

KEY = "limits"


def read_stored(engine: Engine) -> Op[bytes | None]:
    return (yield from engine.keyspaces["private"].read([KEY]))[0]


def decode_overrides(stored: bytes | None) -> Overrides:
    return msgpack.decode(stored, type=Overrides) if stored else {}


def read_overrides(engine: Engine) -> Op[Overrides]:
    return decode_overrides((yield from read_stored(engine)))


def loosen(engine: Engine, old: TaskLimits, new: TaskLimits) -> Op[None]:
    """Free what waits only because of a task's old limits: parked lanes, and starts that count for a longer period."""
    lanes = [lane for lane in old.lanes | new.lanes if old.for_lane(lane) != new.for_lane(lane)]
    changes = {new.quota_of_lane(lane): new.for_lane(lane) for lane in lanes}
    if old.limit != new.limit:
        changes[new.quota] = new.limit
    if horizons := {quota: _horizon(limit) for quota, limit in changes.items() if limit and limit.rate}:
        yield from engine.lanes.forget_starts(horizons)
    if lanes:
        yield from engine.lanes.unpark(lanes)


def _horizon(limit: Limit) -> int:
    """Return the longest that a start can count under this rate, with room for the margin that a worker adds."""
    return round((1.1 * (limit.starts_and_period()[1] or 0) + 0.25) * MICRO)
