"""Finds what keeps a worker from doing its work, and has the worker retire if only a new process can mend that."""

import time
from collections.abc import Callable

from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.session import Session
from treadle.worker.execution.run import STUCK, Run
from treadle.worker.execution.running import RunningJobs
from treadle.worker.execution.watchdog import Watchdog
from treadle.worker.telemetry.capture import logging_about

_UNFIT_AFTER = 5.0  # seconds with a blocked loop, or with no thread or process to run jobs on


class Fitness:
    """Watches for stuck jobs, a blocked event loop, a lack of threads or processes, and a store that is away."""

    def __init__(
        self,
        context: WorkerContext,
        session: Session,
        watchdog: Watchdog,
        running: RunningJobs,
        retire: Callable[[str], None],
    ) -> None:
        self._slots = context.slots
        self._loop = context.loop
        self._heartbeat = context.settings.heartbeat
        self._session = session
        self._watchdog = watchdog
        self._running = running
        self._retire = retire

    def problems(self, failure: BaseException | None) -> list[str]:
        """Return a line of text for each thing that is wrong. `failure` is what has stopped the worker, if anything."""
        found = [f"job {run.id} ({run.task}) was asked to stop and has not" for run in self._watchdog.stuck]
        found += (
            f"too many jobs of {task} are waiting for results" for task in self._slots.tasks_at_wait_limit()
        )
        if self._loop.blocked_for > _UNFIT_AFTER:
            found.append("its event loop is blocked")
        if self._slots.shortage.starved_for:
            found.append(f"it {self._slots.shortage.reason}")
        last_reply = self._session.last_reply
        if error := failure or self._session.error:
            found.append(str(error) or repr(error))
        elif last_reply is None or time.monotonic() > last_reply + 2 * self._heartbeat + 0.5:
            found.append("the store has not answered")
        return found

    def check(self, *, supervised: bool) -> None:
        """Deal with stuck jobs and a lack of runners. Only a supervised worker retires, since it will be replaced."""
        for run in self._watchdog.check():
            with logging_about(run):
                if supervised:
                    self._retire_because_of(run)
                else:
                    self._running.give_up_on(run)
            self._slots.evict(run)  # Not sooner, or a worker that is about to retire would fill the slot.
        self._slots.restore()
        if supervised and self._slots.shortage.starved_for > _UNFIT_AFTER:
            self._retire(f"it {self._slots.shortage.reason}")

    def stuck_runs(self) -> set[Run]:
        """Return the unsettled runs that only the end of the process can stop, with the items of any batches."""
        stuck = {run for run in self._watchdog.stuck if run.phase is STUCK}
        return stuck.union(*(run.members or () for run in stuck))

    def _retire_because_of(self, stuck: Run) -> None:
        # The job stays ours until the process ends, so that its retry cannot overlap it.
        self._retire(f"job {stuck.id} will not stop")
        if self._loop.blocked_for:
            self._running.interrupt(
                "Another job has blocked the event loop.", only=lambda run: run.on_loop or run.asyncio_task
            )
