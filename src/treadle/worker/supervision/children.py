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
from treadle.worker.supervision.supervised import Pulse, Resize, Stop
from treadle.worker.worker import Worker

_SPAWN = multiprocessing.get_context("spawn")  # a fork would copy held locks, and is unsafe on macOS
_TIME_TO_EXIT = 4.0


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A child inherits this until it has a handler, so Ctrl-C during its imports prints no traceback."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # starting it would undo the mask
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


class Child:
    def __init__(self, make_worker: Callable[[], Worker], burst: bool) -> None:
        self.pipe, theirs = _SPAWN.Pipe()
        self._deadline = _SPAWN.RawValue(ctypes.c_double, math.inf)
        self.process = _SPAWN.Process(
            target=supervised.main, args=(make_worker, burst, theirs, self._deadline)
        )
        with _ctrl_c_held_back():
            self.mark = mark_new_processes()  # It finds the jobs' subprocesses after the child has died.
            self.process.start()
        theirs.close()
        self.pulse = Pulse()
        self.born = self._last_pulse = time.monotonic()
        self.retiring_since = math.inf
        self.dismissed = self.replaced = False
        self.frozen_since = math.inf
        self._kill_at = math.inf

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                self.pulse = msgpack.decode(self.pipe.recv_bytes(), type=Pulse)
                self._last_pulse = time.monotonic()

    def stop(self, grace: float) -> None:
        self.dismissed = True
        self._kill_at = min(self._kill_at, time.monotonic() + grace + _TIME_TO_EXIT)
        with suppress(OSError):
            self.pipe.send_bytes(msgpack.encode(Stop(grace)))

    def resize(self, concurrency: int) -> None:
        with suppress(OSError):
            self.pipe.send_bytes(msgpack.encode(Resize(concurrency)))

    def reason_to_kill(self, lease: float) -> str | None:
        """Silence alone is no reason: a job may hold the GIL for as long as it likes, unless it has a timeout."""
        now = time.monotonic()
        with suppress(psutil.Error):
            frozen = psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
            self.frozen_since = min(self.frozen_since, now) if frozen else math.inf
        if now > self._kill_at:
            return "it did not stop in time"
        if now > self.frozen_since + lease:
            return "it has been suspended for a whole lease"
        if now > max(self._deadline.value, self._last_pulse) + max(3 * lease, _TIME_TO_EXIT):
            return "a job is past its timeout and the process does not respond"
        return None

    def close(self) -> None:
        self.pipe.close()
        self.process.close()
