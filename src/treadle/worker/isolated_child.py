"""The child process of `isolation`. It runs one job at a time, on its main thread."""

import contextvars
import ctypes
import importlib
import logging
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO, Any, cast

from treadle.client.client import Client
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import split_line
from treadle.model.errors import StoreError
from treadle.model.fleet import LogLine
from treadle.policy.history import describe
from treadle.tasks.context import CurrentJob
from treadle.tasks.registry import Registry
from treadle.worker import hooks, isolation
from treadle.worker.executor import Executor
from treadle.worker.isolation import (
    Ended,
    Load,
    Loaded,
    Logged,
    Message,
    Progressed,
    Start,
    StepCall,
    StepReply,
    receive,
    send,
)
from treadle.worker.outcomes import Outcomes
from treadle.worker.reporting.capture import captured_by
from treadle.worker.run import Run
from treadle.worker.runners import Loop

_PROGRESS_EVERY = 0.02
if sys.platform == "linux":
    _LIBC, _SET_PARENT_DEATH_SIGNAL = ctypes.CDLL(None), 1


class _OutOfReach:
    """Stands in for a memory:// store, since whatever went into this process's own would be lost."""

    address = "memory://"

    def __getattr__(self, name: str) -> Any:
        raise StoreError("An isolated job cannot reach a memory:// store. Use sqlite:/// or a Redis.")


class _Child:
    burst = False

    def __init__(self, requests: IO[bytes], answers: IO[bytes], stack: ExitStack) -> None:
        self.session = ""
        self._running: CurrentJob | None = None
        self._answers = answers
        self._stack = stack
        self._requests: SimpleQueue[Message | None] = SimpleQueue()
        self._sending = threading.RLock()
        self._loop = Loop()
        self._registry: Registry | None = None
        self._outcomes = Outcomes("")
        self._asking = threading.Lock()
        self._busy = False
        self._unsent: CurrentJob | None = None
        threading.Thread(target=self._listen, args=(requests,), daemon=True).start()

    def _listen(self, requests: IO[bytes]) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._requests.put(receive(requests))
        if self._busy:
            os._exit(1)  # the worker is gone, and this job will run elsewhere
        self._requests.put(None)

    def _set_busy(self, busy: bool) -> None:
        """A job that holds the GIL would keep `_listen` from ending it. Linux can do that from outside."""
        self._busy = busy
        if sys.platform == "linux":
            _LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL if busy else 0)

    def serve(self) -> None:
        while request := self._requests.get():
            self._set_busy(True)
            assert isinstance(request, Load | Start)
            answer = self._load(request) if isinstance(request, Load) else self._run(request)
            self._set_busy(False)
            with self._sending:
                self._send_progress()
                send(self._answers, answer)

    def _load(self, request: Load) -> Loaded:
        sys.path[:] = request.path
        logging.root.setLevel(request.log_level)
        try:
            for module in request.modules:
                importlib.import_module(module)
            owners = [each for each in Registry.everywhere if request.task in each.tasks]
            if len(owners) != 1:
                return Loaded(
                    f"importing {', '.join(request.modules)} defines it {len(owners)} times, not once."
                )
            if self._registry is None:
                _follow(owners[0].client, request)
                if owners[0].client.engine.address == "memory://":
                    owners[0].client.engine = owners[0].client.writer = cast(Any, _OutOfReach())
                hooks.enter_all(self._stack, owners[0].lifespans, self._loop)
                self._registry = owners[0]
        except Exception as error:
            return Loaded(describe(error)[0])
        return Loaded()

    def _run(self, start: Start) -> Ended:
        assert self._registry
        outcomes = self._outcomes = Outcomes(start.session)
        outcomes.clock_offset = start.clock_offset
        task = self._registry.tasks[split_line(start.line)[1]]
        run = Run(
            start.key,
            start.line,
            start.body,
            self,
            start.details,
            definition=task,
            on_loop=False,
            claimed_at=time.monotonic(),
            input=start.input,
        )
        executor = Executor(None, self._registry, outcomes, self._loop, lambda deadline: None)
        self.session, self._running = start.session, run
        with captured_by(self):
            last_resort = logging.lastResort
            logging.lastResort = logging.NullHandler()  # the worker shows them
            ending = contextvars.copy_context().run(executor.in_thread, run)
        logging.lastResort, self._running = last_resort, None
        return Ended(result=ending) if isinstance(ending, bytes) else Ended(settlement=ending)

    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None:
        with self._sending:
            if job and job is self._running:  # the worker expects nothing from a thread that outlives its job
                send(self._answers, Logged(line, level, logging.getLogger(line.logger).hasHandlers()))

    def now(self) -> float:
        return self._outcomes.now()

    def load_steps(self, job: CurrentJob) -> Op[dict[str, bytes]]:
        steps: dict[str, bytes] = yield Blocking(self._ask, StepCall())
        return steps

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        yield Blocking(self._ask, StepCall(name, value))

    def _ask(self, call: StepCall) -> dict[str, bytes]:
        with self._asking:
            with self._sending:
                send(self._answers, call)
            reply = self._requests.get()
        assert isinstance(reply, StepReply)
        if reply.error:
            raise StoreError(reply.error)
        return reply.steps

    def progressed(self, job: CurrentJob) -> None:
        if self._unsent is None:
            self._unsent = job
            threading.Timer(_PROGRESS_EVERY, self._send_progress).start()

    def _send_progress(self) -> None:
        with self._sending:
            job, self._unsent = self._unsent, None
            if job and job.last_progress:
                send(self._answers, Progressed(job.last_progress))


def _follow(client: Client, request: Load) -> None:
    """The worker may have been bound to another store than its app's module names."""
    wanted = (request.url or client.location, request.namespace)
    if wanted != (client.location, client.namespace):
        client.move_to(*wanted)


def main() -> None:
    isolation.IN_CHILD = True
    # They reach the whole group, and the worker decides for it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    requests, answers = os.fdopen(os.dup(0), "rb", buffering=-1), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what tasks print must not get into the answers
    with ExitStack() as stack:
        _Child(requests, answers, stack).serve()


if __name__ == "__main__":
    main()
