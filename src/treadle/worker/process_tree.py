"""A child process that can be ended together with every process that it has started."""

import os
import secrets
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import psutil

from treadle.worker.forks import keep_from_forks

# This signal asks a child to stop its job, which leaves SIGINT for the job's own use. On Windows it kills the child.
if sys.platform == "win32":
    STOP_SIGNAL = signal.SIGTERM
else:
    STOP_SIGNAL = signal.SIGUSR2

_MARK = "_TREADLE_PROCESS"

# The guard leads the process group. Its standard input ends when the worker dies, and it then kills the group.
_GUARD = """
import os, signal
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
os.read(0, 1)
os.killpg(0, signal.SIGKILL)
"""


class ProcessTree:
    """Starts `process` in a process group of its own, which is killed by `close` or when the worker dies.

    A descendant that has left the group is found only by `interrupt` and `kill`. So a job that ends normally can
    leave a daemon running, while a job that is stopped leaves nothing.
    """

    def __init__(self, command: list[str], **options: Any) -> None:
        self._lock = threading.Lock()
        self._descendants: set[psutil.Process] = set()
        self._guard: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            guard = [sys.executable, "-I", "-S", "-c", _GUARD]
            self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0)
            assert self._guard.stdin
            keep_from_forks(self._guard.stdin)
            options["process_group"] = self._guard.pid
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(command, **options)
        except BaseException:
            self._end_group()
            raise

    @property
    def memory(self) -> int:
        """The resident size of `process`, in bytes."""
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).memory_info().rss
        return 0

    def interrupt(self) -> None:
        """Send `STOP_SIGNAL` to `process` alone."""
        with self._lock:
            self._find_descendants()  # The job's clean-up may orphan some, which could not be found later.
            self.process.send_signal(STOP_SIGNAL)

    def kill(self) -> None:
        """Kill `process` and all of its descendants at once."""
        with self._lock:
            self._find_descendants()
        self.close()

    def close(self, timeout: float = 0) -> int:
        """Give `process` up to `timeout` seconds to exit, and then kill what is left. Returns its exit code."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        with self._lock:
            self._end_group()
            self.process.kill()
            while self._descendants:
                with suppress(psutil.Error):
                    self._descendants.pop().kill()
        return self.process.wait()

    def _find_descendants(self) -> None:
        with suppress(psutil.Error):
            if self.process.poll() is None:
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    def _end_group(self) -> None:
        # The group's number cannot be given to another process until the guard has been waited for.
        if self._guard and self._guard.returncode is None:
            with suppress(OSError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()


def _in_own_group(process: psutil.Process) -> bool:
    return sys.platform == "win32" or os.getpgid(process.pid) == os.getpgrp()


def kill_own_subprocesses() -> None:
    """Kill this process's descendants, except for those that have left its process group to be daemons."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            if _in_own_group(process):
                process.kill()


def mark_new_processes() -> str:
    """Put a new mark in the environment. Processes that start from now on inherit it, as do their descendants."""
    os.environ[_MARK] = mark = secrets.token_hex(8)
    return mark


def kill_marked(mark: str) -> None:
    """Kill the processes that carry the mark, except for those that have left this process group to be daemons."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if _in_own_group(process) and process.pid != os.getpid() and process.environ().get(_MARK) == mark:
                process.kill()


def describe_exit(code: int) -> str:
    """Return how a process ended, as words that follow its name in a sentence."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"
