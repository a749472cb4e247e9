"""Enforces timeouts, and deals with jobs that were asked to stop and did not."""

import logging
import math
import time

from treadle.engines.ops import Alarm
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import RUNNING, STUCK, Run
from treadle.worker.execution.slots import Slots
from treadle.worker.execution.stacks import Stacks
from treadle.worker.telemetry.capture import logging_about

log = logging.getLogger("treadle")

TIME_TO_CLEAN_UP = 1.0  # for a thread or an isolated job
# A cancelled coroutine gets longer, since it may await while it tidies up. So does a process that was killed.
_TIME_TO_UNWIND = 5.0
_CHECK_EVERY = 1.0


class Watchdog:
    """Checks the running jobs against their deadlines. The worker's own thread calls `check` and `wait` in turn."""

    def __init__(self, slots: Slots, alarm: Alarm, loop: Loop) -> None:
        self._loop = loop
        self._slots = slots
        self._alarm = alarm
        self._stuck: list[Run] = []
        self._next_check = 0.0

    @property
    def stuck(self) -> list[Run]:
        """The runs whose code would not stop and has not returned since. Some may have been settled."""
        return [run for run in self._stuck if run in self._slots.running]

    def expect(self, deadline: float) -> None:
        """End the wait early if a job has begun whose deadline comes before the next check."""
        if deadline < self._next_check:
            self._alarm.ring()

    def check(self) -> list[Run]:
        """Stop the jobs that are overdue. Returns those that have just become stuck."""
        self._next_check = math.inf  # Any deadline that is set during this check must ring the alarm.
        now = time.monotonic()
        newly_stuck, next_check = [], now + _CHECK_EVERY
        stacks = Stacks(self._loop)
        for run in list(self._slots.running):
            if run.phase is not RUNNING or run.definition.singleton:
                continue
            if now >= run.deadline and run.stop_reason is None:
                timeout = run.timed_out()
                # A child process is slower to ask, so the pool does that as it interrupts the job.
                timeout.stack = None if run.read_stack else stacks.of(run)
                run.stop(timeout)
            kill = run.kill
            allowed = _TIME_TO_UNWIND if run.on_loop or run.asyncio_task else TIME_TO_CLEAN_UP
            due = run.deadline if run.stop_reason is None else run.stopped_at + allowed
            if now >= due and kill:
                kill()
                due += _TIME_TO_UNWIND
            if now < due:
                next_check = min(next_check, due)
            elif run.move_to(STUCK):
                with logging_about(run):
                    log.error(
                        "Job %s (%s) was asked to stop and has not: %s", run.id, run.task, run.stop_reason
                    )
                newly_stuck.append(run)
        self._stuck = self.stuck + newly_stuck
        self._next_check = next_check
        return newly_stuck

    def wait(self, until: float = math.inf) -> None:
        self._alarm.timeout = min(self._next_check, until) - time.monotonic()
        self._alarm.run()
