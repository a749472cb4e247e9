"""Enforces timeouts, and deals with jobs that were asked to stop and did not."""

import logging
import math
import time

from treadle.engines.ops import Alarm
from treadle.worker.execution.run import RUNNING, STUCK, Run
from treadle.worker.execution.slots import Slots

log = logging.getLogger("treadle")

TIME_TO_CLEAN_UP = 1.0  # for a thread or an isolated job
_TIME_TO_UNWIND = (
    5.0  # for a cancelled coroutine, which may await while it tidies up, or a process that was killed
)
_LOOK_EVERY = 1.0


class Watchdog:
    def __init__(self, slots: Slots, alarm: Alarm) -> None:
        self._slots = slots
        self._alarm = alarm
        self._stuck: list[Run] = []
        self._next_look = 0.0

    @property
    def stuck(self) -> list[Run]:
        """The runs whose code would not stop and has not returned since. Some may have been settled."""
        return [run for run in self._stuck if run in self._slots.running]

    def expect(self, deadline: float) -> None:
        if deadline < self._next_look:
            self._alarm.ring()

    def look(self) -> list[Run]:
        """Stop the jobs that are overdue. Returns those that have just become stuck."""
        self._next_look = math.inf  # so that no deadline that is set meanwhile is missed
        now = time.monotonic()
        newly_stuck, next_look = [], now + _LOOK_EVERY
        for run in list(self._slots.running):
            if run.phase is not RUNNING or run.definition.standing:
                continue
            if now >= run.deadline:
                run.stop(run.timed_out())
            kill, patience = (
                run.kill,
                _TIME_TO_UNWIND if run.on_loop or run.asyncio_task else TIME_TO_CLEAN_UP,
            )
            due = run.deadline if run.stop_reason is None else run.stopped_at + patience
            if now >= due and kill:
                kill()
                due += _TIME_TO_UNWIND
            if now < due:
                next_look = min(next_look, due)
            elif run.move_to(STUCK):
                log.error("Job %s (%s) was asked to stop and has not: %s", run.id, run.task, run.stop_reason)
                newly_stuck.append(run)
        self._stuck = self.stuck + newly_stuck
        self._next_look = next_look
        return newly_stuck

    def wait(self, until: float = math.inf) -> None:
        self._alarm.timeout = min(self._next_look, until) - time.monotonic()
        self._alarm.run()
