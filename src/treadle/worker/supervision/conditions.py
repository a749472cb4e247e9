"""Remembers why a supervisor's processes have failed to start, for as long as that is still true of the worker."""

import time

from treadle.client.fleet import RestartOutcome
from treadle.model.fleet import StartFailure
from treadle.worker.supervision.children import Child
from treadle.worker.telemetry.heartbeat import Condition


class ConditionTracker:
    """Keeps `current` up to date. That is one immutable value, so other threads can read it at any moment."""

    def __init__(self) -> None:
        self.current = Condition(starting=True)
        self._failed_start: StartFailure | None = None
        self._failed_restart: StartFailure | None = None
        self._last_restart = RestartOutcome()
        self._restart_ended = 0.0

    def note_ready(self) -> None:
        """Record that a child has become ready, which shows that processes can start again."""
        self._failed_start = None

    def note_failed_start(self, cause: StartFailure) -> None:
        self._failed_start = StartFailure(f"A process cannot start: {cause.error}", cause.traceback)

    def note_restart(self, outcome: RestartOutcome) -> None:
        self._last_restart, self._restart_ended, self._failed_restart = outcome, time.monotonic(), None
        if cause := outcome.failure:
            self._failed_restart = StartFailure(f"The last restart failed: {cause.error}", cause.traceback)

    def update(self, children: list[Child], processes: int, *, restarting: bool) -> None:
        """Work out the condition from the children, of which `processes` should be working."""
        ready = [child for child in children if child.status.ready and not child.told_to_stop]
        if len(ready) >= processes:
            self._failed_start = None
            # A failed restart matters for as long as a process runs the code that it was meant to replace.
            if all(child.started > self._restart_ended for child in ready):
                self._failed_restart = None
        failure = self._failed_start or self._failed_restart
        self.current = Condition(bool(processes) and not ready, restarting, failure, self._last_restart)
