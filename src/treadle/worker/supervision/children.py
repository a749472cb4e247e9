"""A supervisor's view of one child process."""

import ctypes
import math
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker

import psutil
from msgspec import msgpack

from treadle.worker.process_tree import mark_new_processes
from treadle.worker.supervision import supervised
from treadle.worker.supervision.supervised import AnswerStacks, Resize, Status, Stop
from treadle.worker.worker import Worker

_SPAWN = multiprocessing.get_context("spawn")  # A fork would copy held locks, and is unsafe on macOS.
_TIME_TO_EXIT = 4.0
_SILENT_AFTER = 5.0


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT while a child starts. The child inherits that, so Ctrl-C during its imports prints no traceback."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # Starting the tracker later would unblock the signal.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


class Child:
    """Starts one worker process, sends it commands, and keeps the last status that it sent."""

    def __init__(self, make_worker: Callable[[], Worker], concurrency: int, burst: bool) -> None:
        self.pipe, child_end = _SPAWN.Pipe()
        self._deadline = _SPAWN.RawValue(ctypes.c_double, math.inf)
        arguments = (make_worker, concurrency, burst, child_end, self._deadline)
        self.process = _SPAWN.Process(target=supervised.main, args=arguments)
        with _sigint_blocked():
            self.mark = mark_new_processes()  # The mark identifies the jobs' subprocesses if the child dies.
            self.process.start()
        child_end.close()
        self.status = Status()
        self.started = self._last_status = time.monotonic()
        self.retiring_since = math.inf
        self.told_to_stop = self.replaced = False
        self.suspended_since = math.inf
        self._kill_at = math.inf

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

    def ask_for_stacks(self) -> None:
        """Have the child answer questions about stacks. A silent child is left out, or its pipe would fill up."""
        if time.monotonic() < self._last_status + _SILENT_AFTER:
            self.send(AnswerStacks())

    def send(self, command: Stop | Resize | AnswerStacks) -> None:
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
