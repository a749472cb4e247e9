"""Enforces timeouts, and deals with jobs that were asked to stop and did not."""

import logging
import math
import time
from collections.abc import Callable

from treadle.engines.ops import Alarm
from treadle.model.errors import JobTimedOut
from treadle.worker.run import Ending, Run
from treadle.worker.slots import Slots

log = logging.getLogger("treadle")

_LOOK_EVERY = 1.0
_STUCK_AFTER = {False: 1.0, True: 5.0}  # by `Run.on_loop`: a cancelled task may await while it tidies up


class Watchdog:
    def __init__(self) -> None:
        self.alarm = Alarm()
        self.stuck: list[Run] = []
        self._next_look = 0.0

    def expect(self, deadline: float) -> None:
        if deadline < self._next_look:
            self.alarm.ring()

    def look(self, runs: list[Run], slots: Slots) -> list[Run]:
        """Stops overdue jobs. Returns those that have just become stuck, whose slots are replaced."""
        self._next_look = math.inf  # so that no deadline set meanwhile is missed
        now = time.monotonic()
        newly_stuck, next_look = [], now + _LOOK_EVERY
        for run in runs:
            if not run.has_slot:
                continue
            if now >= run.deadline:
                run.stop(JobTimedOut(f"It ran past its timeout of {run.deadline - run.started:.6g} s."))
            stuck_at = run.stopped_at + _STUCK_AFTER[run.on_loop]
            if now >= stuck_at:
                log.error("Job %s (%s) was asked to stop and has not: %s", run.id, run.task, run.stop_reason)
                slots.vacate(run)
                newly_stuck.append(run)
            else:
                next_look = min(next_look, stuck_at if run.stop_reason else run.deadline)
        self.stuck = [run for run in self.stuck + newly_stuck if not run.returned]
        self._next_look = next_look
        return newly_stuck

    def wait(self, until: float = math.inf) -> None:
        self.alarm.timeout = min(self._next_look, until) - time.monotonic()
        self.alarm.run()


def abandon(run: Run, slots: Slots, fail: Callable[[Run, BaseException], Ending]) -> None:
    """Record a stopped job without waiting for it."""
    if run.stop_reason and not run.returned and not run.abandoned:
        ending = fail(run, run.stop_reason)
        run.abandoned = True
        slots.end(run, ending, returned=False)
