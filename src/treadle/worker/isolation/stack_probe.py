"""Lets a worker read the stack of the job in an isolated child, without disturbing the job.

The two share a socket for this alone, because the child's main thread is busy with the job. A thread in the child
answers each byte with the stack. That thread cannot run while native code holds the GIL, so the worker then sends a
signal on which `faulthandler` writes to the same socket. Windows has neither that nor inherited sockets.
"""

import faulthandler
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from treadle.policy.history import shorten
from treadle.worker.execution import executor
from treadle.worker.execution.stacks import HEADING, Place, format_stack

_TIME_TO_ANSWER = 0.2
_DUMP_ENDS_AFTER = 0.05  # A dump has no mark at its end, so this much silence stands for one.
_ANSWER = re.compile(rb"\x02([^\x03]*)\x03")
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPED_CHARACTER = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


def answer_probes(descriptor: int, stack_of_job: Callable[[], str | None]) -> None:
    """Answer the worker's `StackProbe` from now on. The child calls this on its main thread, before any job."""
    assert sys.platform != "win32"
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)

    def serve() -> None:
        # The signal must reach this thread and no other, since it would cut short a system call of the job's. For
        # the same reason, the signals that stop a job must not end up here.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGURG})
        with suppress(OSError):
            while connection.recv(4096):
                connection.sendall(b"\x02%b\x03" % (stack_of_job() or "").encode())

    faulthandler.register(signal.SIGURG, descriptor, all_threads=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    threading.Thread(target=serve, name="treadle-stacks", daemon=True).start()


class StackProbe:
    """The worker's end of the socket. Any thread may use it."""

    def __init__(self, connection: socket.socket, process: subprocess.Popen[bytes]) -> None:
        self._connection = connection
        self._process = process
        self._lock = threading.Lock()

    def read(self) -> str | None:
        """Return the stack of the child's job, or None if it has none or gives no answer in about half a second."""
        assert sys.platform != "win32"
        with self._lock, suppress(OSError):
            self._receive(0)  # An earlier question may have been answered too late.
            with suppress(BlockingIOError):  # The child has yet to read hundreds of earlier questions.
                self._connection.send(b"?")
            received = self._receive(_TIME_TO_ANSWER)
            if not _ANSWER.search(received):
                self._process.send_signal(signal.SIGURG)
                received += self._receive(_TIME_TO_ANSWER)
            if answer := _ANSWER.search(received):
                return answer[1].decode(errors="replace") or None
            return _stack_in_dump(received.decode(errors="replace"))
        return None

    def _receive(self, timeout: float) -> bytes:
        """Read an answer or a dump, waiting `timeout` for its start. With 0, read whatever is there."""
        received = b""
        self._connection.settimeout(timeout)
        with suppress(TimeoutError, BlockingIOError):
            while piece := self._connection.recv(2**16):
                received += piece
                if timeout and _ANSWER.search(received):
                    break
                self._connection.settimeout(min(timeout, _DUMP_ENDS_AFTER))
        return received

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _stack_in_dump(dump: str) -> str | None:
    """Return the job's stack from a dump, which lists the newest thread first, and each thread's last call first."""
    threads = [
        [
            Place(_unescaped(file), int(line), _unescaped(name))
            for file, line, name in _DUMPED_FRAME.findall(text)
        ]
        for text in dump.split("\n\n")
    ]
    threads = [places for places in threads if places]
    # The job is on the first thread that has a frame of the executor: the loop's thread for a coroutine, and else the
    # main thread. A dump stops after 100 calls of a thread, so that frame may be missing from the main thread.
    for places in threads:
        job = list(takewhile(lambda place: place.file != executor.__file__, places))
        if job and (len(job) < len(places) or places is threads[-1]):
            return shorten(format_stack(HEADING, job[::-1]))
    return None


def _unescaped(text: str) -> str:
    """Undo the escapes with which a dump writes every character that is not ASCII."""
    return _ESCAPED_CHARACTER.sub(lambda found: chr(int("".join(found.groups("")), 16)), text)
