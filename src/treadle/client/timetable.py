"""Schedules as they are stored. Each holds its whole definition, so that any worker can fire it."""

import hashlib
from collections.abc import Iterator, Sequence

from msgspec import DecodeError, Struct, field, json, msgpack, structs

from treadle.client.inserts import insert, together
from treadle.client.profiles import read_profiles
from treadle.client.reads import read_jobs
from treadle.codec.signature import split_body
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    BUILT_IN_TASKS,
    MICRO,
    Inserted,
    NewJobs,
    Placement,
    StoredSchedule,
    SwapSchedule,
    split_line,
)
from treadle.model.errors import UnreadableValue
from treadle.policy.cron import Rule

NEVER = 2**53 - 1
_KEPT_DORMANT = 30 * 86_400 * MICRO


class ScheduleSpec(Struct, frozen=True, omit_defaults=True):
    """A schedule's definition: which call to enqueue, and when. `declared` is true if it comes from code.

    For a workflow, `placement` and `body` are those of its last job, and `earlier` has the others.
    """

    rule: Rule
    placement: Placement
    body: bytes
    overlap: bool
    catch_up: int
    declared: bool
    earlier: tuple[tuple[Placement, bytes], ...] = ()

    @property
    def calls(self) -> list[tuple[Placement, bytes]]:
        return [*self.earlier, (self.placement, self.body)]

    @property
    def main_call(self) -> tuple[Placement, bytes]:
        """The call that the schedule is shown and named by, which is its last one of a user's task."""
        own = (call for call in reversed(self.calls) if split_line(call[0].line)[1] not in BUILT_IN_TASKS)
        return next(own, self.calls[-1])

    @property
    def version(self) -> str:
        """A hash of the definition, by which workers tell whether their code agrees with the store."""
        return hashlib.blake2b(json.encode(self), digest_size=8).hexdigest()

    def jobs_for(self, ticks: Sequence[int]) -> Iterator[tuple[Placement, bytes]]:
        """Give the placement and body of each job for these ticks, as one insert takes them.

        A body holds the tick too, for `scheduled_for`, because a retry changes the time when the job is due.
        """
        calls = self.calls
        for runs_before, tick in enumerate(ticks):
            for placement, body in calls:
                args, kwargs, options = split_body(body)
                after = tuple(position - runs_before * len(calls) for position in placement.after)
                yield (
                    structs.replace(placement, at=tick, after=after),
                    msgpack.encode((args, kwargs, {**(options or {}), "tick": tick})),
                )


class ScheduleState(Struct, omit_defaults=True):
    """A schedule's definition, with its next tick and the counts of its earlier ticks.

    A schedule from code becomes dormant if it falls due while no live worker declares it. It then stops firing, and
    is removed after 30 days.
    """

    spec: ScheduleSpec = field(name="plan")
    tick: int
    paused: bool = False
    dormant_since: int | None = None
    last_run: int | None = None
    runs: int = 0
    skipped: int = 0

    @property
    def due(self) -> int:
        """When a worker next has to act: to fire the schedule, or to remove it if it is dormant."""
        if self.dormant_since:
            return self.dormant_since + _KEPT_DORMANT
        return NEVER if self.paused else self.tick

    def move_past(self, now: int) -> None:
        """Advance to the first tick after `now`."""
        self.tick = next(self.spec.rule.after(now, self.tick), NEVER)


class Snapshot(Struct):
    """What the store held under one schedule's name at the time `now`.

    Each write through a snapshot raises ConditionFailed if the schedule has changed since it was read. That is how
    only one of several workers fires a tick.
    """

    engine: Engine
    name: str
    now: int
    stored: StoredSchedule | None

    def state(self) -> ScheduleState | None:
        """Decode the schedule, or return None if the store had none of this name."""
        try:
            return json.decode(self.stored.text, type=ScheduleState) if self.stored else None
        except DecodeError as error:
            raise UnreadableValue(f"The stored schedule {self.name!r} cannot be read: {error}.") from None

    def state_with(self, spec: ScheduleSpec) -> ScheduleState:
        """Return the state with a new definition. A pause stays, and so does the next tick if the rule is the same."""
        first_tick = next(spec.rule.after(self.now, self.now), NEVER)
        if (state := self.state()) is None:
            return ScheduleState(spec, first_tick)
        tick = state.tick if state.spec.rule == spec.rule else first_tick
        return structs.replace(state, spec=spec, tick=tick, dormant_since=None)

    def unfinished_run(self) -> Op[int | None]:
        """Return the key of the last job that the schedule has enqueued, if any job of that run has not finished.

        A workflow's last job fails as soon as one before it does, while others may still be running.
        """
        last = self.stored.last_job if self.stored else None
        keys, seen = {last} if last else set(), set[int]()
        while keys:
            jobs = yield from read_jobs(self.engine, list(keys))
            if not all(job.state.finished for job in jobs):
                return last
            seen |= keys
            keys = {key for job in jobs for key in job.details.after or ()} - seen
        return None

    def write(self, state: ScheduleState) -> Op[Inserted]:
        """Store a new state for the schedule, without enqueueing any job."""
        return insert(self.engine, *self.firing(state, ()))

    def firing(self, state: ScheduleState, ticks: Sequence[int]) -> tuple[NewJobs, SwapSchedule]:
        """Count the ticks in `state`, and return the arguments of an insert that stores it with each tick's jobs."""
        if ticks:
            state.last_run, state.runs = ticks[-1], state.runs + len(ticks)
        return together(state.spec.jobs_for(ticks)), self._swap(json.encode(state).decode(), state.due)

    def postpone(self, until: int) -> Op[Inserted]:
        """Make the schedule due at a later time, without decoding or changing its state."""
        return insert(self.engine, NewJobs(), self._swap(self.stored.text if self.stored else None, until))

    def remove(self) -> Op[Inserted]:
        return insert(self.engine, NewJobs(), self._swap(None, 0))

    def _swap(self, text: str | None, due: int) -> SwapSchedule:
        return SwapSchedule(self.name, self.stored.text if self.stored else None, text, due)


def read_snapshot(engine: Engine, name: str) -> Op[Snapshot]:
    now, found = yield from engine.schedules(name, False, 0, 1)
    return Snapshot(engine, name, now, found[0] if found else None)


def read_snapshots(engine: Engine, offset: int, limit: int, *, due_only: bool) -> Op[list[Snapshot]]:
    """Read a page of schedules, in the order that they are due."""
    now, found = yield from engine.schedules(None, due_only, offset, limit)
    return [Snapshot(engine, stored.name, now, stored) for stored in found]


def live_declarations(engine: Engine) -> Op[dict[str, set[str]]]:
    """Return, by name, the versions of each schedule that live workers have in their code."""
    versions: dict[str, set[str]] = {}
    for profile in (yield from read_profiles(engine)):
        for name, version in profile.schedules.items():
            versions.setdefault(name, set()).add(version)
    return versions
