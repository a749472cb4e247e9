"""`app.schedules`: declaring schedules, and changing them at run time."""

import builtins
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from itertools import count
from typing import Any, TypeVar

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.info import moment_of
from treadle.client.job import Job
from treadle.client.timetable import (
    NEVER,
    ScheduleSpec,
    ScheduleState,
    Snapshot,
    live_declarations,
    read_snapshot,
    read_snapshots,
)
from treadle.codec.signature import Signature
from treadle.engines.ops import Op, twins
from treadle.engines.records import (
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    MICRO,
    ConditionFailed,
    Placement,
    split_line,
)
from treadle.model import limits
from treadle.model.errors import InvalidOption, ScheduleNotFound, TreadleError
from treadle.model.limits import Duration
from treadle.model.schedules import ScheduleInfo
from treadle.policy.cron import Cron, Every, Rule
from treadle.policy.redaction import masked
from treadle.tasks.collection import DeclaredSchedule
from treadle.tasks.places import ModuleRun
from treadle.tasks.registry import Registry
from treadle.tasks.sending import send_jobs
from treadle.tasks.workflows import Flow

T = TypeVar("T")

_MAX_BODY_BYTES = 64 * 2**10
_PAGE = 200
_PAGE_OVERLAP = 50


class Schedules:
    """An app's periodic jobs, both those declared in code and those added while it runs. It is `app.schedules`."""

    def __init__(self, client: Client, registry: Registry) -> None:
        self._client = client
        self._registry = registry
        self._declared_in: dict[str, ModuleRun | None] = {}
        self.default_tz: str | tzinfo = "UTC"  # for a cron expression that is given no `tz`

    def rule_of(self, cron: str | None, every: Duration | None, tz: str | tzinfo | None) -> Rule:
        """Check the options that say when a schedule ticks, and return the rule that they give. It is internal."""
        if (cron is None) == (every is None):
            raise InvalidOption("A schedule needs either a cron expression or an interval.")
        if cron is not None:
            return Cron.checked(cron, self.default_tz if tz is None else tz, round(time.time() * MICRO))
        if tz is not None:
            raise InvalidOption("An interval has no time zone. For a time of day, use a cron expression.")
        return Every.checked(every)

    def declare(self, schedule: DeclaredSchedule) -> str:
        """Declare a schedule in code, as `app.cron` and `app.every` do. Workers store it when they start.

        It replaces one from an earlier run of the same module that has its name, or is the same in every way.

        It is internal.
        """
        rule = self.rule_of(schedule.cron, schedule.every, schedule.tz)
        spec = self._spec(rule, schedule.call, schedule.overlap, schedule.catch_up, declared=True)
        taken = self._registry.schedules

        def is_free(name: str) -> bool:
            is_rerun = bool(schedule.run and schedule.run.follows(self._declared_in.get(name)))
            return name not in taken or (is_rerun and (schedule.name is not None or taken[name] == spec))

        if (name := schedule.name) is None:
            stem = f"{split_line(spec.main_call[0].line)[1]}@{str(rule).removeprefix('@')}"
            name = next(filter(is_free, (f"{stem}#{number}" if number > 1 else stem for number in count(1))))
        if not is_free(_checked(name)):
            raise InvalidOption(f"The schedule name {name!r} is used twice. Give one of them another name=.")
        self._declared_in[name] = schedule.run
        self._registry.declare(name, spec)
        return name

    def _add(
        self,
        name: str,
        call: Flow[Any],
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str | tzinfo | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> Op[ScheduleInfo]:
        """Store a schedule that enqueues `call`, a prepared call or a workflow, until it is removed, and return it.

        Give either `cron`, perhaps with `tz`, or `every`. Unless `overlap` is true, a tick is skipped while the
        last run is unfinished. `catch_up` is how many missed ticks to run. An earlier schedule of this name is
        replaced.
        """
        spec = self._spec(self.rule_of(cron, every, tz), call, overlap, catch_up, declared=False)

        def replace(snapshot: Snapshot) -> Op[ScheduleInfo]:
            yield from self._refuse_if_declared(name)
            return (yield from self._save(snapshot, snapshot.state_with(spec)))

        return self._change(name, replace)

    def _get(self, name: str) -> Op[ScheduleInfo]:
        """Return the schedule of this name. Raises ScheduleNotFound if there is none."""
        snapshot = yield from read_snapshot(self._client.engine, _checked(name))
        return (yield from self._describe(snapshot, self._state_of(snapshot)))

    def _list(self) -> Op[builtins.list[ScheduleInfo]]:
        """Return every schedule, sorted by name."""
        engine, snapshots = self._client.engine, dict[str, Snapshot]()
        # A schedule that fires moves back in the store's order, and shifts the others forward.
        for offset in count(0, _PAGE - _PAGE_OVERLAP):
            page = yield from read_snapshots(engine, offset, _PAGE, due_only=False)
            snapshots |= {snapshot.name: snapshot for snapshot in page}
            if len(page) < _PAGE:
                break
        for name in self._registry.schedules.keys() - snapshots.keys():
            snapshots[name] = yield from read_snapshot(engine, name)
        found = []
        for name in sorted(snapshots):
            with suppress(ScheduleNotFound):
                found.append((yield from self._describe(snapshots[name], self._state_of(snapshots[name]))))
        return found

    def _pause(self, name: str) -> Op[ScheduleInfo]:
        """Stop a schedule from enqueueing jobs, and return it. The pause lasts through restarts and deploys."""
        return self._set_paused(name, True)

    def _resume(self, name: str) -> Op[ScheduleInfo]:
        """Let a paused schedule go on from its next tick, and return it. Missed ticks are not caught up."""
        return self._set_paused(name, False)

    def _run_now(self, name: str) -> Op[Job[Any]]:
        """Enqueue an extra run of a schedule, even a paused one, and return its job or its workflow's last job.

        If runs must not overlap and one is unfinished, that run is returned instead, with `created` false.
        """

        def fire(snapshot: Snapshot) -> Op[Job[Any]]:
            state = self._state_of(snapshot)
            if not state.spec.overlap and (key := (yield from snapshot.unfinished_run())):
                return Job(self._client, key, created=False)
            inserted = yield from send_jobs(self._client, *snapshot.firing(state, [snapshot.now]))
            return Job(self._client, inserted.keys[-1], created=inserted.new[-1])

        return self._change(name, fire)

    def _remove(self, name: str) -> Op[bool]:
        """Remove a schedule, but not the jobs that it has enqueued. Returns False if there was no such schedule."""

        def remove(snapshot: Snapshot) -> Op[bool]:
            yield from self._refuse_if_declared(name)
            if snapshot.stored:
                yield from snapshot.remove()
            return snapshot.stored is not None

        return self._change(name, remove)

    def _set_paused(self, name: str, paused: bool) -> Op[ScheduleInfo]:
        def switch(snapshot: Snapshot) -> Op[ScheduleInfo]:
            state = self._state_of(snapshot)
            if state.paused:
                state.move_past(snapshot.now)
            state.paused = paused
            return self._save(snapshot, state)

        return self._change(name, switch)

    def _change(self, name: str, change: Callable[[Snapshot], Op[T]]) -> Op[T]:
        """Read a schedule and apply `change` to it. If another writer got there first, read it and try again."""
        while True:
            with suppress(ConditionFailed):
                return (yield from change((yield from read_snapshot(self._client.engine, _checked(name)))))

    def _save(self, snapshot: Snapshot, state: ScheduleState) -> Op[ScheduleInfo]:
        yield from snapshot.write(state)
        return (yield from self._describe(snapshot, state))

    def _state_of(self, snapshot: Snapshot) -> ScheduleState:
        """Return a snapshot's schedule, or raise ScheduleNotFound.

        A schedule that this app declares exists even before a worker has stored it.
        """
        if (state := snapshot.state()) and not state.dormant_since:
            return state
        if spec := self._registry.schedules.get(snapshot.name):
            return snapshot.state_with(spec)
        raise ScheduleNotFound(snapshot.name)

    def _refuse_if_declared(self, name: str) -> Op[None]:
        if name in self._registry.schedules or name in (yield from live_declarations(self._client.engine)):
            raise InvalidOption(
                f"The schedule {name!r} is declared in code, so workers would put it back. "
                "Pause it, or change the code."
            )

    def _spec(
        self, rule: Rule, call: Flow[Any], overlap: bool, catch_up: int, *, declared: bool
    ) -> ScheduleSpec:
        """Check a schedule's call and options, and return them as its specification."""
        calls = self._calls_of(call)
        size = sum(len(body) for _, body in calls)
        work = sum(placement.work for placement, _ in calls)
        if size > _MAX_BODY_BYTES:
            raise InvalidOption(
                "A scheduled call's arguments must fit in 64 KiB. Pass a key to the data instead."
            )
        if work > MAX_BATCH_JOBS:
            raise InvalidOption(
                f"A scheduled workflow can have {MAX_BATCH_JOBS:,} jobs and links. Schedule a task that starts it."
            )
        if not isinstance(overlap, bool):
            raise limits.refuse("overlap", "True or False", overlap)
        limits.whole("catch_up", catch_up, 0, min(MAX_BATCH_JOBS // work, MAX_BATCH_BYTES // size))
        if catch_up > 1 and not overlap:
            raise InvalidOption(
                "Missed ticks are enqueued together, so a catch_up above 1 needs overlap=True."
            )
        return ScheduleSpec(rule, *calls[-1], overlap, catch_up, declared, tuple(calls[:-1]))

    def _calls_of(self, flow: Flow[Any]) -> builtins.list[tuple[Placement, bytes]]:
        """Return the jobs of one run, or refuse them if they cannot be enqueued again and again."""
        if not isinstance(flow, Flow):
            raise limits.refuse(
                "What a schedule runs", "a workflow or a prepared call, such as report.prepare()", flow
            )
        plan = flow.plan(self._client)
        if plan.connection:
            raise InvalidOption("A schedule stores its jobs by itself, so its task cannot have connection=.")
        for placement, _ in plan.calls:
            if placement.delay or placement.at or placement.alias or any(key > 0 for key in placement.after):
                raise InvalidOption(
                    "A scheduled call cannot have delay=, at=, id= or after=: each tick is a new job."
                )
        return plan.calls

    def _describe(self, snapshot: Snapshot, state: ScheduleState) -> Op[ScheduleInfo]:
        spec, rule = state.spec, state.spec.rule
        placement, body = spec.main_call
        queue, task = split_line(placement.line)
        signature, shown, keywords = (
            self._client.signatures.get(task) or Signature(task),
            tuple[Any, ...](),
            dict[str, Any](),
        )
        yield from self._client.redactions.refresh()
        with suppress(TreadleError):
            shown, keywords = masked(
                *signature.read(body), [*signature.redacted, *self._client.redactions.of(task)]
            )
        return ScheduleInfo(
            name=snapshot.name,
            task=task,
            queue=queue,
            args=shown,
            kwargs=keywords,
            when=str(rule),
            cron=rule.expression if isinstance(rule, Cron) else None,
            tz=rule.zone if isinstance(rule, Cron) else None,
            every=rule.interval / MICRO if isinstance(rule, Every) else None,
            overlap=spec.overlap,
            catch_up=spec.catch_up,
            declared=spec.declared,
            paused=state.paused,
            next_run=None if state.due == NEVER else moment_of(state.tick),
            last_run=moment_of(state.last_run),
            last_job=id_of(snapshot.stored.last_job)
            if snapshot.stored and snapshot.stored.last_job
            else None,
            runs=state.runs,
            skipped=state.skipped,
            jobs=len(spec.calls),
        )

    add, aadd = twins(_add)
    get, aget = twins(_get)
    list, alist = twins(_list)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    run_now, arun_now = twins(_run_now)
    remove, aremove = twins(_remove)


def _checked(name: object) -> str:
    return limits.name("A schedule's name", name)
