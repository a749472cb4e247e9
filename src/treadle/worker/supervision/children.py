"""A supervisor's view of one child process."""

import ctypes
import math
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
from msgspec import msgpack

from treadle.worker.process_tree import mark_new_processes
from treadle.worker.supervision import supervised
from treadle.worker.supervision.signals import group_signals_blocked
from treadle.worker.supervision.supervised import AnswerStacks, Resize, Start, Status, Stop
from treadle.worker.worker import Worker

_SPAWN = multiprocessing.get_context("spawn")  # A fork would copy held locks, and is unsafe on macOS.
_TIME_TO_EXIT = 4.0
_SILENT_AFTER = 5.0


class Child:
    """Starts one worker process, sends it commands, and keeps the last status that it sent."""

    def __init__(self, make_worker: Callable[[], Worker], concurrency: int, burst: bool) -> None:
        self.pipe, child_end = _SPAWN.Pipe()
        self._deadline = _SPAWN.RawValue(ctypes.c_double, math.inf)
        arguments = (make_worker, concurrency, burst, child_end, self._deadline)
        self.process = _SPAWN.Process(target=supervised.main, args=arguments)
        with group_signals_blocked():
            self.mark = mark_new_processes()  # The mark identifies the jobs' subprocesses if the child dies.
            self.process.start()
        child_end.close()
        self.status = Status()
        self.started = self._last_status = time.monotonic()
        self.retiring_since = math.inf
        self.told_to_stop = self.replaced = self._may_start = False
        self.outgoing = False  # This is true while a restart is starting the child's successors.
        self.suspended_since = math.inf
        self._kill_at = math.inf

    @property
    def has_imported(self) -> bool:
        """Whether the child has imported the app. It sends its first status just after that."""
        return bool(self.status.session)

    @property
    def waiting_for(self) -> str:
        """What a child that is not ready has yet to do, as words that follow "waiting"."""
        if not self.has_imported:
            return "for the import of the app to end"
        return f"for its lifespans or for the store ({'; '.join(self.status.problems)})"

    def let_start(self) -> None:
        """Let the child enter its lifespans and work. Until then it only imports the app."""
        if not self._may_start:
            self._may_start = True
            self.send(Start())

    def read_status(self) -> None:
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                self.status = msgpack.decode(self.pipe.recv_bytes(), type=Status)
                self._last_status = time.monotonic()

    def stop(self, grace: float) -> None:
        """Tell the child to stop. If it is still there shortly after `grace`, `reason_to_kill` says so."""
        self.told_to_stop = True
        self._kill_at = min(self._kill_at, time.monotonic() + grace + _TIME_TO_EXIT)
        self.send(Stop(grace))
        if not self.has_imported:
            self.process.terminate()  # It has no jobs, and would not read the command until its import had ended.

    def ask_for_stacks(self) -> None:
        """Have the child answer questions about stacks. A silent child is left out, or its pipe would fill up."""
        if time.monotonic() < self._last_status + _SILENT_AFTER:
            self.send(AnswerStacks())

    def send(self, command: Start | Stop | Resize | AnswerStacks) -> None:
        with suppress(OSError):
            self.pipe.send_bytes(msgpack.encode(command))

    def reason_to_kill(self, lease: float) -> str | None:
        """Return why the child must be killed, or None.

        Silence alone is no reason, because a job without a timeout may hold the GIL for as long as it likes.
        """
        now = time.monotonic()
        with suppress(psutil.Error):
            suspended = psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
            self.suspended_since = min(self.suspended_since, now) if suspended else math.inf
        if now > self._kill_at:
            return "it did not stop in time"
        if now > self.suspended_since + lease:
            return "it has been suspended for a whole lease"
        if now > max(self._deadline.value, self._last_status) + max(3 * lease, _TIME_TO_EXIT):
            return "a job is past its timeout and the process does not respond"
        return None

    def close(self) -> None:
        self.pipe.close()
        self.process.close()
