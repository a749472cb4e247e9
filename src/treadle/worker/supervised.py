"""A worker process under a supervisor, and what the two say to each other."""

import ctypes
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec import Struct, msgpack

from treadle.model.errors import TreadleError
from treadle.model.fleet import ProcessInfo
from treadle.worker.worker import Worker

_PULSE_EVERY = 0.5


class Pulse(Struct):
    """The child's state. The first comes before its first claim, so the supervisor knows every session."""

    session: str = ""
    ready: bool = False
    problems: list[str] = []
    retiring: str | None = None
    finished: bool = False
    error: str | None = None
    described: list[ProcessInfo] = []


class Stop(Struct, tag=True):
    grace: float


class Resize(Struct, tag=True):
    concurrency: int


class _Link:
    def __init__(self, pipe: Connection, deadline: ctypes.c_double) -> None:
        self._pipe = pipe
        self._deadline = deadline
        self._sending = threading.Lock()
        self._worker: Worker | None = None
        self._retiring: str | None = None
        self._finished = False
        self._error: str | None = None

    def serve(self, worker: Worker, burst: bool) -> None:
        self._worker = worker
        worker.on_retire, worker.on_deadline = self._retire, self._expect
        signal.signal(signal.SIGTERM, lambda *_: worker.stop())
        self.pulse()
        threading.Thread(target=self._listen, args=(worker,), name="treadle-pulse", daemon=True).start()
        worker.run(burst)
        self._finished = True
        self.pulse()

    def pulse(self, error: str | None = None) -> None:
        with self._sending, suppress(OSError):
            self._error = error or self._error
            pulse = Pulse(retiring=self._retiring, finished=self._finished, error=self._error)
            if worker := self._worker:
                pulse.session, pulse.ready, pulse.problems = worker.id, worker.ready, worker.problems()
                pulse.described = worker.describe()
            self._pipe.send_bytes(msgpack.encode(pulse))

    def _retire(self, reason: str) -> None:
        self._retiring = reason
        self.pulse()

    def _expect(self, deadline: float) -> None:
        """Shared memory tells the supervisor of a timeout even if this job then never lets go of the GIL."""
        if deadline < self._deadline.value:
            self._deadline.value = deadline

    def _listen(self, worker: Worker) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_PULSE_EVERY if worker.ready else 0.02):
                    match msgpack.decode(self._pipe.recv_bytes(), type=Stop | Resize):
                        case Stop(grace):
                            worker.stop(grace)
                        case Resize(concurrency):
                            worker.scale(concurrency)
                self._deadline.value = worker.earliest_deadline()
                self._check_memory(worker)
                self.pulse()
        worker.stop(0)  # the supervisor is gone, and nothing else would ever stop this process

    @staticmethod
    def _check_memory(worker: Worker) -> None:
        if worker.settings.max_memory and worker.claimed:
            import psutil

            if (used := psutil.Process().memory_info().rss) > worker.settings.max_memory:
                worker.retire(f"it uses {used / 2**20:,.0f} MiB")


def resized(make_worker: Callable[[], Worker], concurrency: int) -> Worker:
    worker = make_worker()
    worker.scale(concurrency)
    return worker


def main(make_worker: Callable[[], Worker], burst: bool, pipe: Connection, deadline: ctypes.c_double) -> None:
    # Ctrl-C reaches the whole group, and the supervisor decides.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    link, code = _Link(pipe, deadline), 1
    try:
        link.serve(make_worker(), burst)
        code = 0
    except TreadleError as error:
        link.pulse(str(error))
    except BaseException as error:
        traceback.print_exc()
        link.pulse(f"{type(error).__name__}: {error}")
    finally:
        logging.shutdown()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)  # at once: jobs that would not stop have been handed to others
