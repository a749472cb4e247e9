"""Schedules as they are stored. Each holds its whole definition, so that any worker can fire it."""

import hashlib
from collections.abc import Sequence

from msgspec import DecodeError, Raw, Struct, json, msgpack, structs

from treadle.client.inserts import insert, together
from treadle.client.profiles import read_profiles
from treadle.client.reads import read_job
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Inserted, NewJobs, Placement, StoredSchedule, SwapSchedule
from treadle.model.errors import UnreadableValue
from treadle.policy.cron import Rule

NEVER = 2**53 - 1
_KEPT_DORMANT = 30 * 86_400 * MICRO


class ScheduleSpec(Struct, frozen=True):
    """What to run, and when."""

    rule: Rule
    placement: Placement
    body: bytes
    overlap: bool
    catch_up: int
    declared: bool

    @property
    def version(self) -> str:
        return hashlib.blake2b(json.encode(self), digest_size=8).hexdigest()

    def job_for(self, tick: int) -> tuple[Placement, bytes]:
        """The tick goes in the body too, since a retry moves the time when the job is due."""
        args, kwargs, options = msgpack.decode(self.body, type=tuple[Raw, Raw, dict[str, Raw] | None])
        body = msgpack.encode((args, kwargs, {**(options or {}), "tick": tick}))
        return structs.replace(self.placement, at=tick), body


class ScheduleState(Struct, omit_defaults=True):
    """A plan, and how far it has got. It is dormant from when it fell due with no live worker declaring it."""

    plan: ScheduleSpec
    tick: int
    paused: bool = False
    dormant_since: int | None = None
    last_run: int | None = None
    runs: int = 0
    skipped: int = 0

    @property
    def due(self) -> int:
        """When a worker has to look at it."""
        if self.dormant_since:
            return self.dormant_since + _KEPT_DORMANT
        return NEVER if self.paused else self.tick

    def move_past(self, now: int) -> None:
        self.tick = next(self.plan.rule.after(now, self.tick), NEVER)


class Row(Struct):
    """What the store held under one name at `now`. A write to it holds only if nobody has written since."""

    engine: Engine
    name: str
    now: int
    stored: StoredSchedule | None

    def entry(self) -> ScheduleState | None:
        try:
            return json.decode(self.stored.text, type=ScheduleState) if self.stored else None
        except DecodeError as error:
            raise UnreadableValue(f"The stored schedule {self.name!r} cannot be read: {error}.") from None

    def following(self, plan: ScheduleSpec) -> ScheduleState:
        """The entry with this plan. It stays paused if it was, and keeps its next tick unless the rule is new."""
        entry = self.entry()
        if entry is None or entry.plan.rule != plan.rule:
            tick = next(plan.rule.after(self.now, self.now), NEVER)
        else:
            tick = entry.tick
        return (
            structs.replace(entry, plan=plan, tick=tick, dormant_since=None)
            if entry
            else ScheduleState(plan, tick)
        )

    def unfinished_run(self) -> Op[int | None]:
        last = (
            self.stored and self.stored.last_job and (yield from read_job(self.engine, self.stored.last_job))
        )
        return last.key if last and not last.state.finished else None

    def write(self, entry: ScheduleState) -> Op[Inserted]:
        """Raises ConditionFailed."""
        return insert(self.engine, *self.firing(entry, ()))

    def firing(self, entry: ScheduleState, ticks: Sequence[int]) -> tuple[NewJobs, SwapSchedule]:
        """What to insert, to store the entry along with a job for each tick."""
        if ticks:
            entry.last_run, entry.runs = ticks[-1], entry.runs + len(ticks)
        swap = self._swap(json.encode(entry).decode(), entry.due)
        return together(map(entry.plan.job_for, ticks)), swap

    def put_off(self, until: int) -> Op[Inserted]:
        return insert(self.engine, NewJobs(), self._swap(self.stored.text if self.stored else None, until))

    def remove(self) -> Op[Inserted]:
        return insert(self.engine, NewJobs(), self._swap(None, 0))

    def _swap(self, text: str | None, due: int) -> SwapSchedule:
        return SwapSchedule(self.name, self.stored.text if self.stored else None, text, due)


def read_row(engine: Engine, name: str) -> Op[Row]:
    now, found = yield from engine.schedules(name, False, 0, 1)
    return Row(engine, name, now, found[0] if found else None)


def read_rows(engine: Engine, offset: int, limit: int, *, due_only: bool) -> Op[list[Row]]:
    now, found = yield from engine.schedules(None, due_only, offset, limit)
    return [Row(engine, stored.name, now, stored) for stored in found]


def live_declarations(engine: Engine) -> Op[dict[str, set[str]]]:
    """The versions of each schedule that live workers have in their code."""
    versions: dict[str, set[str]] = {}
    for profile in (yield from read_profiles(engine)):
        for name, version in profile.schedules.items():
            versions.setdefault(name, set()).add(version)
    return versions
