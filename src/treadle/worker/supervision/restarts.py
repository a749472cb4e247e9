"""Replaces a supervisor's children with new ones, and retires the old only when the new are ready."""

import time

from msgspec import Struct

from treadle.model.fleet import StartFailure
from treadle.worker.supervision.children import Child

_PORT_HINT = (
    "The old processes were still running. If they hold something that a lifespan needs, use --stop-first."
)


class RestartOptions(Struct, frozen=True):
    """How a worker restarts. New processes have `timeout` seconds to become ready.

    With `stop_first`, they import the app, and then wait for the old ones to exit before they enter their lifespans.
    """

    timeout: float
    stop_first: bool


class Restart:
    """One restart. It ends when `is_complete` is true or `failure` is set.

    It marks the working children as outgoing. Those do not count towards the number of processes, so the supervisor
    starts as many again. `children` is the supervisor's own list, and so includes the ones that start later.
    """

    def __init__(self, children: list[Child], options: RestartOptions, grace: float) -> None:
        self.failure: StartFailure | None = None
        self._children = children
        self._options = options
        self._grace = grace
        self._ready: set[str] = set()  # A new child still counts after it has exited, as at its `max_jobs`.
        self._deadline = time.monotonic() + options.timeout
        if self._old:  # Another restart was in progress, and its processes would pile up with this one's.
            self._stop_unready()
        for child in children:
            child.outgoing = True

    def note_status(self, child: Child) -> None:
        """Take account of what a child has just said about itself."""
        if child.status.ready and not child.outgoing:
            self._ready.add(child.status.session)

    def note_failed_start(self, child: Child, failure: StartFailure) -> None:
        """Fail the restart if this child, which has exited before it was ready, was one of the new ones."""
        if child.outgoing or self.failure:
            return
        if child.has_imported and self._old:
            failure = StartFailure(f"{failure.error.rstrip('.')}. {_PORT_HINT}", failure.traceback)
        self.failure = failure

    def advance(self) -> None:
        """Let the new children go on if it is their turn, and fail the restart if their time is up."""
        if self.failure:
            return
        new, now = self._new, time.monotonic()
        if not (self._options.stop_first and self._old):
            for child in new:
                child.let_start()
        elif all(child.has_imported for child in new) and new:
            self._stop_old()
            self._deadline = now + self._options.timeout  # Waiting for the old ones is not their fault.
        if now > self._deadline:
            late = next((child.waiting_for for child in new if not child.status.ready), "to be started")
            self.failure = StartFailure(
                f"A new process was not ready within {self._options.timeout:g} s (--restart-timeout). "
                f"It was waiting {late}."
            )

    def is_complete(self, processes: int) -> bool:
        """Whether this many new children have become ready."""
        return not self.failure and len(self._ready) >= processes

    def end(self) -> None:
        """Retire the old children, or keep them if the restart has failed.

        After a failure, the supervisor finds too many children working, and stops the newest.
        """
        if self.failure:
            self._stop_unready()
        else:
            self._stop_old()
        for child in self._children:
            child.outgoing = False

    @property
    def _old(self) -> list[Child]:
        return [child for child in self._children if child.outgoing]

    @property
    def _new(self) -> list[Child]:
        return [child for child in self._children if not (child.outgoing or child.told_to_stop)]

    def _stop_old(self) -> None:
        for child in self._old:
            if not child.told_to_stop:
                child.stop(self._grace)

    def _stop_unready(self) -> None:
        """Stop the new children that are not ready. An old one may be working although it has not yet said so."""
        for child in self._new:
            if not child.status.ready:
                child.stop(self._grace)
