"""Stores the schedules and streams that a worker's code declares, and fires any schedule that is due.

There is no leader. A tick is a compare-and-set, atomic with its job, so only one of the workers that try it succeeds.
"""

import logging
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from zoneinfo import ZoneInfoNotFoundError

from msgspec import structs

from treadle.client.client import Client
from treadle.client.timetable import (
    ScheduleSpec,
    ScheduleState,
    Snapshot,
    live_declarations,
    read_snapshot,
    read_snapshots,
)
from treadle.engines.ops import Op, run
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, ConditionFailed, Reply
from treadle.model.errors import JobRefused, StoreError, UnreadableValue
from treadle.policy.cron import latest_ticks
from treadle.tasks.registry import Registry
from treadle.tasks.sending import send_jobs

log = logging.getLogger("treadle")

_AT_ONCE = 16  # schedules in one round of maintenance
_DECLARE_EVERY = 30 * MICRO
_ON_TIME = 5 * MICRO  # Without `catch_up`, a tick that is later than this is skipped.
_UNREADABLE_FOR = 10 * MICRO
_RETRY_AFTER = 1.0

Declarations = Callable[[], dict[str, set[str]]]


class Scheduler:
    """Does its work a few schedules at a time, so that other maintenance is not held up."""

    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self._plans: dict[str, ScheduleSpec] = {}
        self._declared_once: set[str] = set()
        self._to_declare: deque[Callable[[], Op[None]]] = deque()
        self._declare_at = 0
        self._wait_until = 0.0

    def is_due(self, reply: Reply, plans: dict[str, ScheduleSpec] | None) -> bool:
        """Whether `declare_and_fire` has anything to do.

        `plans` are the schedules in the worker's stored profile, or None if that is out of date. A schedule is stored
        only after a profile names it, or other workers would take it for abandoned.
        """
        if plans is None or time.monotonic() < self._wait_until:
            return False
        has_tick = reply.next_tick is not None and reply.next_tick <= reply.now
        return has_tick or plans is not self._plans or bool(self._to_declare) or reply.now >= self._declare_at

    def declare_and_fire(self, reply: Reply, plans: dict[str, ScheduleSpec] | None) -> bool:
        """Store or fire a few of the schedules that need it. Returns whether that may have changed the store."""
        if plans is None or not self.is_due(reply, plans):
            return False
        if plans is not self._plans or reply.now >= self._declare_at:
            self._plans, self._declare_at = plans, reply.now + _DECLARE_EVERY
            self._to_declare = deque(
                task.singleton for task in self._registry.tasks.values() if task.singleton
            )
            self._to_declare += (partial(self._declare, name) for name in plans)
        has_tick = reply.next_tick is not None and reply.next_tick <= reply.now
        if not (has_tick or self._to_declare):
            return False
        try:
            run(self._declare_some())
            if has_tick and not self._to_declare:  # Otherwise an old version of one of ours could fire.
                run(self._fire_some())
        except StoreError as error:  # Pruning must go on meanwhile, above all in a full store.
            log.warning("Schedules have to wait: %s", error)
            self._wait_until = time.monotonic() + _RETRY_AFTER
        return True

    def _declare_some(self) -> Op[None]:
        for _ in range(min(_AT_ONCE, len(self._to_declare))):
            with suppress(ConditionFailed):
                yield from self._to_declare[0]()
                self._to_declare.popleft()

    def _declare(self, name: str) -> Op[None]:
        """Store this worker's version of a schedule.

        In a deploy, the worker that started last wins. Older workers leave its version alone while a live one has it.
        """
        spec, snapshot = self._plans[name], (yield from read_snapshot(self._engine, name))
        try:
            state = snapshot.state()
        except UnreadableValue as error:
            log.error("%s", error)
            return
        stored = state and not state.dormant_since and state.spec
        if stored != spec and not (
            stored
            and name in self._declared_once
            and stored.version in (yield from live_declarations(self._engine)).get(name, ())
        ):
            yield from snapshot.write(snapshot.state_with(spec))
        self._declared_once.add(name)

    def _fire_some(self) -> Op[None]:
        live = cache(lambda: run(live_declarations(self._engine)))
        snapshots = yield from read_snapshots(self._engine, 0, _AT_ONCE, due_only=True)
        random.shuffle(snapshots)  # Otherwise all workers would race for the same schedule.
        for snapshot in snapshots:
            with suppress(ConditionFailed):
                try:
                    yield from self._fire_or_retire(snapshot, live)
                except (UnreadableValue, ZoneInfoNotFoundError) as error:
                    log.error("This worker cannot fire the schedule %r: %s", snapshot.name, error)
                    yield from snapshot.postpone(snapshot.now + _UNREADABLE_FOR)

    def _fire_or_retire(self, snapshot: Snapshot, live: Declarations) -> Op[None]:
        """Fire a due schedule. One from code that no live worker has is made dormant instead, and later removed."""
        state = snapshot.state()
        assert state
        if not state.spec.declared or snapshot.name in self._plans or snapshot.name in live():
            state.dormant_since = None
            yield from _fire(self._registry.client, snapshot, state)
        elif state.dormant_since:
            yield from snapshot.remove()
        else:
            log.info("No live worker declares the schedule %r, so it stops firing", snapshot.name)
            state.dormant_since = snapshot.now
            yield from snapshot.write(state)


def _fire(client: Client, snapshot: Snapshot, state: ScheduleState) -> Op[None]:
    spec = state.spec
    ticks = [] if state.paused else latest_ticks(spec.rule, state.tick, snapshot.now, spec.catch_up or 1)
    if not spec.catch_up:
        ticks = [tick for tick in ticks if snapshot.now - tick <= _ON_TIME]
    if ticks and not spec.overlap and (yield from snapshot.unfinished_run()):
        ticks, state.skipped = [], state.skipped + 1
    state.move_past(snapshot.now)
    jobs, swap = snapshot.firing(structs.replace(state), ticks)
    try:
        yield from send_jobs(client, jobs, swap)
    except Exception as error:  # The error of an enqueue hook must not stop the worker.
        if isinstance(error, StoreError | ConditionFailed) or not client.enqueue_hooks:
            raise
        is_meant = isinstance(error, JobRefused)
        log.warning("The schedule %r skips a tick: %s", snapshot.name, error, exc_info=not is_meant)
        yield from snapshot.write(structs.replace(state, skipped=state.skipped + 1))
