"""Keeps a number of worker processes running."""

import logging
import math
import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait

from msgspec import structs

from treadle.engines.protocol import Engine
from treadle.model.errors import WorkerFailed
from treadle.model.fleet import ProcessInfo
from treadle.model.jobs import Outcome
from treadle.policy.history import Entry
from treadle.worker.forks import handle_signal
from treadle.worker.maintenance.reaper import lost
from treadle.worker.process_tree import describe_exit, kill_marked
from treadle.worker.settings import Settings
from treadle.worker.supervision.children import Child
from treadle.worker.supervision.leases import Leases
from treadle.worker.supervision.supervised import resized
from treadle.worker.worker import Worker

log = logging.getLogger("treadle")

_SHORT_LIFE = 2.0
_FREE_RESTARTS = 3  # a poison job crashes two workers before it is isolated
_LONGEST_BACKOFF = 10.0
_REPLACE_RETIRING_AFTER = 1.0


class Supervisor:
    """`make_worker` is called in each child, so it must be importable. Its methods may be called from any thread.

    With `patient`, a worker that cannot start is tried again at the next `restart`, and is not an error.
    """

    def __init__(
        self,
        make_worker: Callable[[], Worker],
        engine: Engine,
        settings: Settings,
        processes: int,
        *,
        burst: bool = False,
        patient: bool = False,
    ) -> None:
        self.processes = processes
        self.children: list[Child] = []
        self.stopping = False
        self.last_look = time.monotonic()
        self.on_exit: Callable[[ProcessInfo], None] = lambda process: None
        self._make_worker = make_worker
        self._children_concurrency = settings.concurrency
        self._engine = engine
        self.settings = settings
        self._burst = burst
        self._patient = patient
        self._woken, self._waker = multiprocessing.Pipe(duplex=False)
        self._grace = settings.grace
        self._restart_wanted = False
        self._ever_ready = False
        self._short_lives = 0
        self._start_after = 0.0
        self._error: str | None = None

    def stop(self) -> None:
        """The first call gives running jobs their grace period, and a second takes it away."""
        self._grace = 0 if self.stopping else self.settings.grace
        self.stopping = self._restart_wanted = True
        self._waker.send_bytes(b"")

    def restart(self) -> None:
        self._restart_wanted = True
        self._waker.send_bytes(b"")

    def scale(self, processes: int) -> None:
        self.processes = processes
        self._waker.send_bytes(b"")

    def resize(self, concurrency: int) -> None:
        self.settings = structs.replace(self.settings, concurrency=concurrency)
        self._waker.send_bytes(b"")

    def problems(self) -> list[str]:
        """Why it is not ready for work, if it is not."""
        working = [child for child in self.children if child.pulse.ready and child.frozen_since == math.inf]
        found = [f"{child.pulse.session}: {problem}" for child in working for problem in child.pulse.problems]
        if self.stopping:
            return ["it is shutting down"]
        return found if working else ["no worker process is ready"]

    def run(self) -> None:
        """Returns after `stop`, SIGTERM or SIGINT, or at the end of a burst. Call it on the main thread."""
        for number in (signal.SIGINT, signal.SIGTERM):
            handle_signal(number, self.stop)
        leases = Leases(self._engine, self.settings, self._fail)
        try:
            while self._check(leases):
                ends = [end for child in self.children for end in (child.pipe, child.process.sentinel)]
                pause = self._start_after - time.monotonic()
                wait([self._woken, *ends], min(self.settings.heartbeat, pause if pause > 0 else 0.5))
        finally:
            for child in self.children:
                child.stop(0)
            leases.close()
        if self._error:
            raise WorkerFailed(self._error)

    def _fail(self, error: BaseException) -> None:
        log.error("The supervisor can no longer renew leases", exc_info=error)
        self._error = f"{type(error).__name__}: {error}"
        self.stop()

    def _check(self, leases: Leases) -> bool:
        """One round. False when there is nothing left to supervise."""
        self.last_look = time.monotonic()
        while self._woken.poll():
            self._woken.recv_bytes()
        for child in list(self.children):
            self._tend(child, leases)
        leases.living = [
            child.pulse.session
            for child in self.children
            if child.pulse.session and child.frozen_since == math.inf
        ]
        if self._children_concurrency != (concurrency := self.settings.concurrency):
            self._children_concurrency = concurrency
            for child in self.children:
                child.resize(concurrency)
        if self._restart_wanted:
            self._dismiss_all()
        self._staff()
        return bool(self.children) or not (self.stopping or (self._burst and not self.processes))

    def _tend(self, child: Child, leases: Leases) -> None:
        if reason := child.reason_to_kill(self.settings.lease):
            log.error("Killing worker process %s: %s", child.process.pid, reason)
            child.process.kill()
            child.process.join(1)
        code = child.process.exitcode
        child.listen()
        self._ever_ready |= child.pulse.ready
        if child.pulse.retiring and child.retiring_since == math.inf:
            log.info("Replacing worker %s: %s", child.pulse.session, child.pulse.retiring)
            child.retiring_since = time.monotonic()
        if code is None:
            return
        self.children.remove(child)
        if code:
            kill_marked(
                child.mark
            )  # Its jobs are about to run again, and must not overlap their subprocesses.
        for process in child.pulse.described:
            self.on_exit(process)
        if session := child.pulse.session:
            interrupted = Entry(Outcome.INTERRUPTED, session, None, time.time()).line()
            crashed = lost(session, time.time(), f"its process {describe_exit(code)}")
            leases.bury(session, interrupted if child.dismissed and reason else crashed)
        if not child.dismissed:
            self._plan_after(child, code)
        child.close()

    def _plan_after(self, child: Child, code: int) -> None:
        if child.pulse.finished:
            self.processes -= self._burst and not child.pulse.retiring
            return
        error = child.pulse.error
        if error and not self._ever_ready and not self._patient:
            self._error = error
            self.stop()
            return
        log.error("Worker process %s %s. %s", child.process.pid, describe_exit(code), error or "")
        died_young = error or time.monotonic() < child.born + _SHORT_LIFE
        self._short_lives = self._short_lives + 1 if died_young else 0
        excess = self._short_lives - _FREE_RESTARTS
        backoff = min(0.1 * 2 ** min(excess, 10), _LONGEST_BACKOFF) if excess > 0 else 0
        self._start_after = math.inf if error and self._patient else time.monotonic() + backoff

    def _dismiss_all(self) -> None:
        self._restart_wanted, self._start_after, self._short_lives = False, 0, 0
        if self.stopping and self._grace and not self._error:
            log.info(
                "Stopping. Running jobs have %g s to finish; signal again to hand them back now.", self._grace
            )
        for child in self.children:
            child.stop(self._grace)

    def _is_replaced(self, child: Child, now: float) -> bool:
        """A retiring child is replaced when it exits, or sooner if it leaves slots unused meanwhile."""
        spare_slots = self.settings.concurrency > 1 or child.pulse.awaits_results
        child.replaced |= spare_slots and now > child.retiring_since + _REPLACE_RETIRING_AFTER
        return child.replaced

    def _staff(self) -> None:
        now = time.monotonic()
        working = [child for child in self.children if not (child.dismissed or self._is_replaced(child, now))]
        for child in working[self.processes :]:
            child.stop(self.settings.grace)
        if not self.stopping and now >= self._start_after:
            for _ in range(min(self.processes - len(working), 3 * self.processes - len(self.children))):
                with suppress(BrokenPipeError):  # killed before it had read its start-up data
                    self.children.append(
                        Child(partial(resized, self._make_worker, self._children_concurrency), self._burst)
                    )
