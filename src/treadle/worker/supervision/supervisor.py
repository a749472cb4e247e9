"""Keeps a number of worker processes running."""

import logging
import math
import multiprocessing
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait

from msgspec import structs

from treadle.client import stacks
from treadle.client.fleet import RestartOutcome
from treadle.engines.protocol import Engine
from treadle.model.errors import WorkerFailed
from treadle.model.fleet import ProcessInfo, StartFailure
from treadle.model.jobs import Outcome
from treadle.policy.history import Entry
from treadle.worker.maintenance.reaper import lost
from treadle.worker.process_tree import describe_exit, kill_marked
from treadle.worker.settings import Settings
from treadle.worker.supervision.children import Child
from treadle.worker.supervision.conditions import ConditionTracker
from treadle.worker.supervision.leases import Leases
from treadle.worker.supervision.restarts import Restart, RestartOptions
from treadle.worker.supervision.signals import handle_signals
from treadle.worker.supervision.supervised import Resize
from treadle.worker.worker import Worker

log = logging.getLogger("treadle")

_EARLY_EXIT_WITHIN = 2.0
_FREE_RESTARTS = 3  # These have no backoff, since a bad job crashes two workers before it is isolated.
_LONGEST_BACKOFF = 10.0
_REPLACE_RETIRING_AFTER = 1.0


class Supervisor:
    """Starts worker processes, replaces those that exit or hang, and stops them.

    `make_worker` is called in each child, so it must be importable. Every method but `run` may be called from any
    thread. With `patient`, a worker that cannot start is no error, and is tried again at the next `restart`.
    """

    def __init__(
        self,
        make_worker: Callable[[], Worker],
        engine: Engine,
        settings: Settings,
        processes: int,
        restart_options: RestartOptions,
        *,
        burst: bool = False,
        patient: bool = False,
    ) -> None:
        self.processes = processes
        self.children: list[Child] = []
        self.stopping = False
        self.condition = ConditionTracker()
        self.last_check = time.monotonic()
        self.on_exit: Callable[[ProcessInfo], None] = lambda process: None
        self._make_worker = make_worker
        self._children_concurrency = settings.concurrency
        self._engine = engine
        self.settings = settings
        self._burst = burst
        self._patient = patient
        self._woken, self._waker = multiprocessing.Pipe(duplex=False)
        self._grace = settings.grace
        self._stop_wanted = False
        self._restart_requests: deque[int] = deque()
        self._restart_options = restart_options
        self._restart: Restart | None = None
        self._ticket = 0
        self._ever_ready = False
        self._early_exits = 0
        self._start_after = 0.0
        self._error: str | None = None

    def stop(self) -> None:
        """Stop every child. The first call gives running jobs their grace period, and a second call ends it."""
        self._grace = 0 if self.stopping else self.settings.grace
        self.stopping = self._stop_wanted = True
        self._waker.send_bytes(b"")

    def restart(self, ticket: int = 0) -> None:
        """Replace every child with a new process. This takes the place of any restart that is in progress.

        The outcome is reported with the last `ticket` that was given, by which a caller elsewhere knows its answer.
        """
        self._restart_requests.append(ticket)
        self._waker.send_bytes(b"")

    def handle_command(self, command: str, value: int) -> None:
        """Carry out a command from `app.fleet`, unless the supervisor is already stopping."""
        if command == stacks.COMMAND:  # A job that holds up a shutdown is worth a look too.
            for child in list(self.children):
                child.ask_for_stacks()
        if self.stopping:
            return
        match command:
            case "stop":
                self.stop()
            case "restart":
                self.restart(value)
            case "processes":
                self.processes = value
            case "concurrency":
                self.settings = structs.replace(self.settings, concurrency=value)
        self._waker.send_bytes(b"")

    def describe(self) -> list[ProcessInfo]:
        """Return what each child last said about itself, for the list of workers."""
        return [process for child in list(self.children) for process in child.status.described]

    def problems(self) -> list[str]:
        """Return the reasons why the supervisor is not ready for work. The list is empty if it is ready."""
        if self.stopping:
            return ["it is shutting down"]
        ready = [child.status for child in self._awake() if child.status.ready]
        found = [f"{status.session}: {problem}" for status in ready for problem in status.problems]
        if failure := self.condition.current.failure:
            found.append(failure.error)
        return found if ready else ["no worker process is ready", *found]

    def _awake(self) -> list[Child]:
        """Return the children that are not suspended, as SIGSTOP would leave them."""
        return [child for child in self.children if child.suspended_since == math.inf]

    def run(self) -> None:
        """Supervise until `stop`, SIGTERM or SIGINT, or the end of a burst. Call this on the main thread."""
        handle_signals(self.stop, self.restart)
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
        """Check every child, and carry out the commands that have come. Returns False once supervising is over."""
        self.last_check = time.monotonic()
        while self._woken.poll():
            self._woken.recv_bytes()
        for child in list(self.children):
            self._check_child(child, leases)
        leases.live_sessions = [child.status.session for child in self._awake() if child.status.session]
        if self._children_concurrency != (concurrency := self.settings.concurrency):
            self._children_concurrency = concurrency
            for child in self.children:
                child.send(Resize(concurrency))
        if self._stop_wanted:
            self._stop_children()
        elif self._restart_requests and not self.stopping:
            self._begin_restart()
        if self._restart:
            self._advance_restart(self._restart)
        self._adjust_process_count()
        self.condition.update(self.children, self.processes, restarting=self._restart is not None)
        return bool(self.children) or not (self.stopping or (self._burst and not self.processes))

    def _check_child(self, child: Child, leases: Leases) -> None:
        """Read a child's status, kill the child if it hangs, and clean up after it if it has exited."""
        if reason := child.reason_to_kill(self.settings.lease):
            log.error("Killing worker process %s: %s", child.process.pid, reason)
            child.process.kill()
            child.process.join(1)
        code = child.process.exitcode
        was_ready = child.status.ready
        child.read_status()
        if child.status.ready and not was_ready:
            self._ever_ready = True
            self.condition.note_ready()
        if self._restart:
            self._restart.note_status(child)
        if child.status.retiring and child.retiring_since == math.inf:
            about = {"job_id": child.status.retiring_for}
            log.info("Replacing worker %s: %s", child.status.session, child.status.retiring, extra=about)
            child.retiring_since = time.monotonic()
        if code is None:
            return
        self.children.remove(child)
        if code:
            kill_marked(child.mark)  # Its jobs are about to run again, so their subprocesses must end.
        for process in child.status.described:
            self.on_exit(process)
        if session := child.status.session:
            interrupted = Entry(Outcome.INTERRUPTED, session, None, time.time()).line()
            crashed = lost(session, time.time(), f"its process {describe_exit(code)}")
            leases.note_exit(session, interrupted if child.told_to_stop and reason else crashed)
        if not child.told_to_stop:
            self._handle_exit(child, code)
        child.close()

    def _handle_exit(self, child: Child, code: int) -> None:
        """Decide whether and when to replace a child that has exited without being told to."""
        error = child.status.failure.error if child.status.failure else None
        if not child.status.ready:
            failure = child.status.failure or StartFailure(
                f"The process {describe_exit(code)} before it was ready."
            )
            self.condition.note_failed_start(failure)
            if self._restart:
                self._restart.note_failed_start(child, failure)
        if child.status.finished:
            self.processes -= self._burst and not (child.status.retiring or child.outgoing)
            return
        if error and not (self._ever_ready or self._patient or self._restart):
            self._error = error
            self.stop()
            return
        log.error("Worker process %s %s. %s", child.process.pid, describe_exit(code), error or "")
        exited_early = error or time.monotonic() < child.started + _EARLY_EXIT_WITHIN
        self._early_exits = self._early_exits + 1 if exited_early else 0
        excess = self._early_exits - _FREE_RESTARTS
        backoff = min(0.1 * 2 ** min(excess, 10), _LONGEST_BACKOFF) if excess > 0 else 0
        self._start_after = math.inf if error and self._patient else time.monotonic() + backoff

    def _begin_restart(self) -> None:
        """Start one restart for all the requests that have come."""
        while self._restart_requests:
            self._ticket = self._restart_requests.popleft() or self._ticket
        self._start_after, self._early_exits = 0, 0
        log.info("Restarting")
        self._restart = Restart(self.children, self._restart_options, self.settings.grace)

    def _advance_restart(self, restart: Restart) -> None:
        """Take a restart a step further, and record its outcome if it has ended."""
        if not restart.is_complete(self.processes):
            restart.advance()
            if not restart.failure:
                return
        restart.end()
        self._restart = None
        self.condition.note_restart(RestartOutcome(self._ticket, restart.failure))
        if failure := restart.failure:
            log.error("The restart failed: %s", "\n".join(filter(None, (failure.error, failure.traceback))))
        else:
            log.info("Restarted: the new processes are ready")

    def _stop_children(self) -> None:
        self._stop_wanted, self._restart = False, None
        if self._grace and not self._error:
            log.info(
                "Stopping. Running jobs have %g s to finish; signal again to hand them back now.", self._grace
            )
        for child in self.children:
            child.stop(self._grace)

    def _is_replaced(self, child: Child, now: float) -> bool:
        """Whether a retiring child's successor should start before that child exits, since its slots stand unused."""
        spare_slots = self.settings.concurrency > 1 or child.status.awaits_results
        child.replaced |= spare_slots and now > child.retiring_since + _REPLACE_RETIRING_AFTER
        return child.replaced

    def _adjust_process_count(self) -> None:
        """Stop or start children until `processes` of them are working.

        Children that are still finishing their jobs do not count, but there are never over three times as many in
        all. Those that a restart is replacing are left out of both counts.
        """
        now = time.monotonic()
        current = [child for child in self.children if not child.outgoing]
        working = [each for each in current if not (each.told_to_stop or self._is_replaced(each, now))]
        for child in working[self.processes :]:
            child.stop(self.settings.grace)
        if not self.stopping and now >= self._start_after:
            for _ in range(min(self.processes - len(working), 3 * self.processes - len(current))):
                with suppress(BrokenPipeError):  # The child was killed before it had read its arguments.
                    self.children.append(Child(self._make_worker, self._children_concurrency, self._burst))
        if not self._restart:  # A restart decides for itself when its children start.
            for child in self.children:
                child.let_start()
