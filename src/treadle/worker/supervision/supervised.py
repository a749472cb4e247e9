"""A worker process under a supervisor, and what the two say to each other."""

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

import psutil
from msgspec import Struct, msgpack

from treadle.client import stacks
from treadle.model.errors import TreadleError
from treadle.model.fleet import ProcessInfo, StartFailure
from treadle.policy.history import describe, shorten
from treadle.worker.forks import flush_output, handle_signal
from treadle.worker.process_tree import kill_own_subprocesses
from treadle.worker.supervision.signals import leave_group_signals_to_supervisor
from treadle.worker.telemetry.capture import job_in_context
from treadle.worker.threads import start_thread
from treadle.worker.worker import Worker

log = logging.getLogger("treadle")

_STATUS_EVERY = 0.5
_TIME_TO_EXIT_OVER_STUCK_JOBS = 2.0


class Status(Struct):
    """What a child regularly tells its supervisor about itself.

    The first is sent before the child's first claim, so the supervisor knows every session that may hold jobs.
    """

    session: str = ""
    ready: bool = False
    problems: list[str] = []
    retiring: str | None = None
    retiring_for: str | None = None  # The id of the job that is the reason, if one is.
    awaits_results: bool = False
    finished: bool = False
    failure: StartFailure | None = None
    described: list[ProcessInfo] = []


class Start(Struct, tag=True):
    """Tells a child that it may enter its lifespans and work, once it has imported the app."""


class Stop(Struct, tag=True):
    """Tells a child to stop, and how many seconds its running jobs have to finish."""

    grace: float


class Resize(Struct, tag=True):
    """Tells a child how many jobs to run at once."""

    concurrency: int


class AnswerStacks(Struct, tag=True):
    """Tells a child that somebody has asked for the stack of a job, which may be one of its own."""


class _Link:
    """The child's end of the pipe to its supervisor. It is the worker's `Supervision`."""

    def __init__(self, pipe: Connection, deadline: ctypes.c_double) -> None:
        self._pipe = pipe
        self._deadline = deadline
        self._sending = threading.Lock()
        self._worker: Worker | None = None
        self._status = Status()
        self._told_what_to_do = threading.Event()
        self.abandoned_jobs = False

    def serve(self, worker: Worker, burst: bool) -> None:
        self._worker = worker
        worker.supervision = self
        # The supervisor sends no signals, so these have most likely gone to the whole process group.
        handle_signal(signal.SIGINT, worker.note_group_signal)
        handle_signal(signal.SIGTERM, partial(self._terminate, worker))
        self.send_status()
        start_thread("treadle-status", lambda: self._listen(worker), worker.fail)
        self._told_what_to_do.wait()
        if not worker.stopping:
            worker.run(burst)
        self._status.finished = True
        self.send_status()

    @staticmethod
    def _terminate(worker: Worker) -> None:
        worker.note_group_signal()
        worker.stop()

    def send_status(self, failure: StartFailure | None = None) -> None:
        with self._sending, suppress(OSError):
            status = self._status
            status.failure = failure or status.failure
            if worker := self._worker:
                status.session, status.ready, status.problems = worker.id, worker.ready, worker.problems()
                status.described, status.awaits_results = worker.describe(), worker.awaits_results
            self._pipe.send_bytes(msgpack.encode(status))

    def retiring(self, reason: str) -> None:
        self._status.retiring_for = job.id if (job := job_in_context()) else None
        self._status.retiring = reason
        self.send_status()

    def expect(self, deadline: float) -> None:
        """Tell the supervisor when a job will time out. Shared memory does so even if the job keeps the GIL."""
        if deadline < self._deadline.value:
            self._deadline.value = deadline

    def abandoning(self) -> None:
        self.abandoned_jobs = True
        kill_own_subprocesses()  # They may be working for the abandoned jobs, and would outlive this process.

    def leaving(self) -> None:
        """Limit how long the exit takes. A lifespan, an exit handler or a job's thread could hold it up for ever."""
        assert self._worker
        timeout = _TIME_TO_EXIT_OVER_STUCK_JOBS + (0 if self.abandoned_jobs else self._worker.settings.grace)
        timer = threading.Timer(timeout, self._leave_now)
        timer.daemon = True
        with suppress(RuntimeError):
            timer.start()

    def _leave_now(self) -> None:
        log.warning("The worker's process is taking too long to exit, so it ends now")
        self._status.finished = self._status.failure is None
        self.send_status()
        _exit_at_once(int(not self._status.finished))

    def _listen(self, worker: Worker) -> None:
        """Obey the supervisor's commands and send it the status, for as long as the supervisor lives."""
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_STATUS_EVERY if worker.ready else 0.02):
                    match msgpack.decode(self._pipe.recv_bytes(), type=Start | Stop | Resize | AnswerStacks):
                        case Start():
                            self._told_what_to_do.set()
                        case Stop(grace):
                            worker.stop(grace)
                            self._told_what_to_do.set()
                        case Resize(concurrency):
                            worker.scale(concurrency)
                        case AnswerStacks():
                            worker.handle_command(stacks.COMMAND, 0)
                self._deadline.value = worker.earliest_deadline()
                self._check_memory(worker)
                self.send_status()
        worker.stop(0)  # The supervisor is gone, and nothing else would ever stop this process.
        self._told_what_to_do.set()

    @staticmethod
    def _check_memory(worker: Worker) -> None:
        most = worker.settings.max_memory
        if most and worker.claimed and (used := psutil.Process().memory_info().rss) > most:
            worker.retire(f"it uses {used / 2**20:,.0f} MiB")


def _exit_at_once(code: int) -> NoReturn:
    logging.shutdown()
    flush_output()
    os._exit(code)


def main(
    make_worker: Callable[[], Worker],
    concurrency: int,
    burst: bool,
    pipe: Connection,
    deadline: ctypes.c_double,
) -> None:
    """Run one worker, in a process that is as like a plain Python program as it can be."""
    leave_group_signals_to_supervisor()
    multiprocessing.set_start_method(None, force=True)  # Being spawned has made "spawn" the default here.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    link, code = _Link(pipe, deadline), 1
    try:
        worker = make_worker()
        worker.scale(concurrency)
        link.serve(worker, burst)
        code = 0
    except TreadleError as error:
        notes = "\n".join(getattr(error, "__notes__", ()))  # A failed import keeps its traceback there.
        link.send_status(StartFailure(shorten(str(error)), shorten(notes) or None))
    except BaseException as error:
        traceback.print_exc()
        link.send_status(StartFailure(*describe(error)))
    if link.abandoned_jobs or code:
        _exit_at_once(code)  # Other workers may have this one's jobs by now, so no job's code may run on.
