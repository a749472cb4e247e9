"""The child process of `pool`. It runs one job at a time, on its main thread."""

import contextvars
import importlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, cast

from treadle.client.client import Client
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import split_line
from treadle.model.errors import StoreError
from treadle.model.fleet import LogLine
from treadle.policy.history import describe
from treadle.tasks.context import CurrentJob, current
from treadle.tasks.registry import Registry
from treadle.worker.clock import Clock
from treadle.worker.execution import hooks
from treadle.worker.execution.executor import Executor
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import RUNNING, SETTLING, Interrupted, Run
from treadle.worker.execution.verdicts import judge
from treadle.worker.forks import flush_output, handle_signal, keep_from_forks
from treadle.worker.isolation import pool
from treadle.worker.isolation.messages import (
    CallHooks,
    Finished,
    HooksCalled,
    Load,
    Loaded,
    Logged,
    Message,
    Progressed,
    Start,
    StepCall,
    StepReply,
    Waiting,
    receive,
    send,
)
from treadle.worker.process_tree import STOP_SIGNAL
from treadle.worker.telemetry.capture import captured_by

_PROGRESS_EVERY = 0.02


class _OutOfReach:
    """Stands in for a memory:// store, since whatever went into this process's own would be lost."""

    address = "memory://"

    def __getattr__(self, name: str) -> Any:
        raise StoreError("An isolated job cannot reach a memory:// store. Use sqlite:/// or a Redis.")


class _Worker:
    """The worker as an isolated job sees it: a `Host` and a log sink, which pass each call on through the pipes."""

    burst = False

    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self.session = ""
        self.clock = Clock()
        self.now = self.clock.now
        self.job: CurrentJob | None = None  # The worker expects nothing from a thread that outlives its job.
        self._requests, self._answers = requests, answers
        self._sending = threading.RLock()
        self._asking = threading.Lock()
        self._unsent_progress: CurrentJob | None = None

    def next_request(self) -> Message | None:
        with suppress(EOFError, OSError):
            return receive(self._requests)
        return None

    def answer(self, answer: Message) -> None:
        with self._asking, self._sending:
            self._send_progress()
            self.job = None
            send(self._answers, answer)

    def _tell(self, job: CurrentJob | None, message: Message) -> bool:
        with self._sending:
            if job is None or job is not self.job:
                return False
            send(self._answers, message)
            return True

    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None:
        self._tell(job, Logged(line, level, logging.getLogger(line.logger).hasHandlers()))

    @contextmanager
    def waiting(self, job: CurrentJob) -> Iterator[None]:
        self._tell(job, Waiting(begun=True))
        try:
            yield
        finally:
            self._tell(job, Waiting(begun=False))

    def load_steps(self, job: CurrentJob, name: str | None) -> Op[dict[str, bytes | None]]:
        steps: dict[str, bytes | None] = yield Blocking(self._ask, job, StepCall(name))
        return steps

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        yield Blocking(self._ask, job, StepCall(name, value))

    def _ask(self, job: CurrentJob, call: StepCall) -> dict[str, bytes | None]:
        with self._asking:
            reply = (
                receive(self._requests) if self._tell(job, call) else StepReply(error="The job has ended.")
            )
        assert isinstance(reply, StepReply)
        if reply.error:
            job.raise_if_cancelled()
            raise StoreError(reply.error)
        return reply.steps

    def progressed(self, job: CurrentJob) -> None:
        if self._unsent_progress is None:
            self._unsent_progress = job
            threading.Timer(_PROGRESS_EVERY, self._send_progress).start()

    def _send_progress(self) -> None:
        with self._sending:
            job, self._unsent_progress = self._unsent_progress, None
            if job and job.last_progress:
                self._tell(job, Progressed(job.last_progress))


class _Child:
    def __init__(self, worker: _Worker, stack: ExitStack) -> None:
        self._worker = worker
        self._stack = stack
        self._loop = Loop()
        self._registry: Registry | None = None
        self._folder = os.getcwd()  # noqa: PTH109
        self._run: Run | None = None
        self._deadline = 0.0
        self._error: BaseException | None = None
        self._lifespan_ended = False

    def serve(self) -> None:
        self._handle_signals()
        while request := self._worker.next_request():
            match request:
                case Load():
                    answer: Message = self._load(request)
                case Start() if self._lifespan_ended:
                    return
                case Start():
                    answer = contextvars.copy_context().run(self._attempt, request)
                case _:
                    assert isinstance(request, CallHooks)
                    answer = contextvars.copy_context().run(self._call_hooks, request)
            flush_output()
            self._worker.answer(answer)

    def _handle_signals(self) -> None:
        handle_signal(STOP_SIGNAL, self._stop_job)
        handle_signal(signal.SIGINT, self._interrupt_job)
        # A service manager may send SIGTERM to every process, and the worker decides what that means for the job.
        handle_signal(signal.SIGTERM, lambda: None)

    def _stop_job(self) -> None:
        """Cancel the job's coroutine, or else raise in its code, so that its `finally` blocks run."""
        if (run := self._run) is None or run.phase is not RUNNING or run.stop_reason is not None:
            return
        overdue = time.monotonic() >= self._deadline
        run.stop_reason = run.timed_out() if overdue else Interrupted(f"Job {run.id} was told to stop.")
        if run.interrupt is None:
            raise run.stop_reason
        run.interrupt(run)

    def _interrupt_job(self) -> None:
        """Do for the job what Ctrl-C does in a plain script. Some programs time themselves out that way."""
        if (run := self._run) is None or run.phase is not RUNNING:
            return
        if run.interrupt is None:
            raise KeyboardInterrupt
        run.interrupt(run)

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
                if not owners[0].client.engine.shared:
                    client = owners[0].client
                    client.engine = client.writer = client.results = cast(Any, _OutOfReach())
                hooks.enter_lifespans(self._stack, owners[0].lifespans, self._loop, self._note_lifespan_end)
                self._registry, self._folder = owners[0], os.getcwd()  # noqa: PTH109
        except Exception as error:
            return Loaded(describe(error)[0])
        return Loaded()

    def _note_lifespan_end(self) -> None:
        self._lifespan_ended = True

    def _attempt(self, start: Start) -> Finished:
        assert self._registry
        worker = self._worker
        worker.session, worker.clock.offset = start.session, start.clock_offset
        # The last job may have changed these.
        self._handle_signals()
        os.chdir(self._folder)
        run = Run(
            start.key,
            start.line,
            start.body,
            start.created,
            worker,
            start.details,
            definition=self._registry.tasks[split_line(start.line)[1]],
            on_loop=False,
            claimed_at=time.monotonic(),
            phase=RUNNING,
            input=start.input,
            counted_start=start.counted_start,
        )
        executor = Executor(self._registry, start.session, worker.clock, self._loop, lambda deadline: None)
        with self._as_current(run):
            self._run, self._deadline, self._error = run, start.deadline, None
            outcome = executor.call(run)
            run.phase = SETTLING
            if sys.platform != "win32":
                signal.alarm(0)  # An alarm that the job left set would go off in the next job.
            if isinstance(outcome, bytes):
                return Finished(outcome, None, run.counted_start)
            verdict, self._error = judge(run, outcome, worker.now())
        return Finished(None, verdict, run.counted_start)

    def _call_hooks(self, request: CallHooks) -> HooksCalled:
        assert self._registry and self._run and self._error is not None
        with self._as_current(self._run):
            hooks.report_failure(
                self._registry.failure_hooks,
                self._loop,
                self._run,
                request.details,
                request.priority,
                self._error,
            )
        return HooksCalled()

    @contextmanager
    def _as_current(self, run: Run) -> Iterator[None]:
        current.set(run)
        self._worker.job = run
        # The worker shows the job's logs, so this process must not print them too.
        last_resort, logging.lastResort = logging.lastResort, logging.NullHandler()
        try:
            with captured_by(self._worker):
                yield
        finally:
            logging.lastResort = last_resort


def _follow(client: Client, request: Load) -> None:
    """The worker may have been bound to another store than its app's module names."""
    wanted = (request.url or client.location, request.namespace)
    if wanted != (client.location, client.namespace):
        client.move_to(*wanted)


def main() -> None:
    pool.IN_CHILD = True
    requests, answers = os.fdopen(os.dup(0), "rb", buffering=-1), os.fdopen(os.dup(1), "wb")
    keep_from_forks(requests)
    keep_from_forks(answers)
    # From here on, standard input is empty and standard output is the worker's. On Windows it is standard error.
    for source, target in (
        (os.open(os.devnull, os.O_RDONLY), 0),
        (int(sys.argv.pop()) if sys.argv[1:] else os.dup(2), 1),
    ):
        os.dup2(source, target)
        os.close(source)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as stack, suppress(BrokenPipeError):
        _Child(_Worker(requests, answers), stack).serve()


if __name__ == "__main__":
    main()
