"""The program that each child process of `pool` runs. It runs one job at a time, on its main thread."""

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
from treadle.worker.execution.stacks import Stacks
from treadle.worker.execution.verdicts import judge
from treadle.worker.forks import flush_output, handle_signal, keep_from_forks
from treadle.worker.isolation import messages, pool
from treadle.worker.isolation.messages import Message, receive, send
from treadle.worker.isolation.stack_probe import answer_probes
from treadle.worker.process_tree import STOP_SIGNAL
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.streams import tap_streams

_PROGRESS_EVERY = 0.02


class _UnreachableStore:
    """Stands in for a memory:// store and refuses every call, since the child's own copy would be lost."""

    address, shared = "memory://", False

    def __getattr__(self, name: str) -> Any:
        raise StoreError(
            "An isolated job cannot reach a memory:// store. Use sqlite:///, Redis or PostgreSQL."
        )


class _WorkerProxy:
    """The worker as an isolated job sees it: a `Host` and a log sink, which pass each call on through the pipes."""

    client: Client  # It is set when the first task is loaded.
    burst = False

    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self.session = self.worker_id = ""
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
        """Send the answer that ends the worker's request, after any progress that has not been sent."""
        with self._asking, self._sending:
            self._send_progress()
            self.job = None
            send(self._answers, answer)

    def _tell(self, job: CurrentJob | None, message: Message) -> bool:
        """Send a message on behalf of a job. Returns False, and sends nothing, if that job is no longer running."""
        with self._sending:
            if job is None or job is not self.job:
                return False
            send(self._answers, message)
            return True

    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None:
        self._tell(job, messages.Logged(line, level, logging.getLogger(line.logger).hasHandlers()))

    def printed(self, job: CurrentJob, stream: str, text: str) -> bool:
        return self._tell(job, messages.Printed(stream, text.encode(errors="surrogatepass")))

    def emitted(self, job: CurrentJob, chunk: bytes) -> None:
        self._tell(job, messages.Emitted(chunk))

    @contextmanager
    def waiting(self, job: CurrentJob) -> Iterator[None]:
        self._tell(job, messages.Waiting(begun=True))
        try:
            yield
        finally:
            self._tell(job, messages.Waiting(begun=False))

    def load_steps(self, job: CurrentJob, name: str | None) -> Op[dict[str, bytes | None]]:
        steps: dict[str, bytes | None] = yield Blocking(self._ask, job, messages.StepCall(name))
        return steps

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        yield Blocking(self._ask, job, messages.StepCall(name, value))

    def _ask(self, job: CurrentJob, call: messages.StepCall) -> dict[str, bytes | None]:
        with self._asking:
            if not self._tell(job, call):
                job.raise_if_cancelled()
                raise StoreError("The job has ended.")
            reply = receive(self._requests)
        assert isinstance(reply, messages.StepReply)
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
                self._tell(job, messages.Progressed(job.last_progress))


class _Child:
    """Serves the worker's requests: to load a task, to make an attempt, or to call the failure hooks."""

    def __init__(self, worker: _WorkerProxy, stack: ExitStack) -> None:
        self._worker = worker
        self._stack = stack
        self._loop = Loop()
        self._registry: Registry | None = None
        self._folder = os.getcwd()  # noqa: PTH109
        self._run: Run | None = None
        self._deadline = 0.0
        self._tapped = False
        self._error: BaseException | None = None
        self._lifespan_ended = threading.Event()

    def serve(self) -> None:
        self._handle_signals()
        while request := self._worker.next_request():
            match request:
                case messages.Load():
                    answer: Message = self._load(request)
                case messages.Start() if self._lifespan_ended.is_set():
                    return
                case messages.Start():
                    answer = contextvars.copy_context().run(self._attempt, request)
                case _:
                    assert isinstance(request, messages.CallHooks)
                    answer = contextvars.copy_context().run(self._call_hooks, request)
            flush_output()
            self._worker.answer(answer)

    def stack_of_job(self) -> str | None:
        return Stacks(self._loop).of(run) if (run := self._run) else None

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
        """Do to the job what Ctrl-C does to a plain script. Some libraries send themselves SIGINT as a timeout."""
        if (run := self._run) is None or run.phase is not RUNNING:
            return
        if run.interrupt is None:
            raise KeyboardInterrupt
        run.interrupt(run)

    def _load(self, request: messages.Load) -> messages.Loaded:
        sys.path[:] = request.path
        logging.root.setLevel(request.log_level)
        if request.echo_prints is not None and not self._tapped:
            self._tapped = True
            tap_streams(self._worker.printed, echo=request.echo_prints)
        for module in request.modules:
            try:
                importlib.import_module(module)
            except Exception as error:
                is_missing = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "")
                return messages.Loaded(describe(error)[0], code_has_changed=not is_missing)
        try:
            owners = [each for each in Registry.everywhere if request.task in each.tasks]
            if len(owners) != 1:
                modules = ", ".join(request.modules)
                return messages.Loaded(f"importing {modules} defines it {len(owners)} times, not once.")
            if self._registry is None:
                _use_workers_store(owners[0].client, request)
                self._worker.client = owners[0].client
                hooks.enter_lifespans(self._stack, owners[0].lifespans, self._loop, self._lifespan_ended.set)
                self._supplier = hooks.enter_supplier(
                    self._stack, owners[0], self._loop, self._lifespan_ended.set
                )
                self._registry, self._folder = owners[0], os.getcwd()  # noqa: PTH109
        except Exception as error:
            return messages.Loaded(describe(error)[0])
        return messages.Loaded()

    def _attempt(self, start: messages.Start) -> messages.Finished:
        assert self._registry
        worker = self._worker
        worker.session, worker.clock.offset = start.session, start.clock_offset
        worker.worker_id = start.worker_id
        # The previous job may have changed the signal handlers or the working directory.
        self._handle_signals()
        os.chdir(self._folder)
        run = Run(
            start.key,
            start.line,
            start.body,
            start.created,
            start.details,
            host=worker,
            definition=self._registry.tasks[split_line(start.line)[1]],
            on_loop=False,
            claimed_at=time.monotonic(),
            phase=RUNNING,
            input=start.input,
            counted_start=start.counted_start,
        )
        executor = Executor(
            self._registry, start.session, worker.clock, self._loop, self._supplier, lambda deadline: None
        )
        with self._as_current(run):
            self._run, self._deadline, self._error = run, start.deadline, None
            outcome = executor.call(run)
            run.phase = SETTLING
            if sys.platform != "win32":
                signal.alarm(0)  # An alarm that the job left set would go off in the next job.
            if isinstance(outcome, bytes):
                return messages.Finished(outcome, None, run.counted_start)
            assert isinstance(outcome, BaseException)  # An isolated run is never a batch of several.
            verdict, self._error = judge(run, outcome, worker.now())
        return messages.Finished(None, verdict, run.counted_start)

    def _call_hooks(self, request: messages.CallHooks) -> messages.HooksCalled:
        run, error = self._run, self._error
        assert self._registry and run and error is not None
        failure_hooks = self._registry.failure_hooks
        with self._as_current(run):
            hooks.report_failure(failure_hooks, self._loop, run, request.details, request.priority, error)
        return messages.HooksCalled()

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


def _use_workers_store(client: Client, request: messages.Load) -> None:
    """Bind the app to the worker's store, which may differ from the one that the app's module names."""
    wanted = (request.url or client.location, request.namespace)
    if wanted != (client.location, client.namespace):
        client.move_to(*wanted)
    if not client.engine.shared:
        client.engine = client.writer = client.results = cast(Any, _UnreachableStore())


def main() -> None:
    pool.IN_CHILD = True
    requests, answers = os.fdopen(os.dup(0), "rb", buffering=-1), os.fdopen(os.dup(1), "wb")
    keep_from_forks(requests)
    keep_from_forks(answers)
    descriptors = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]
    # From here on, standard input is empty and standard output is the worker's. On Windows it is standard error.
    output = descriptors[0] if descriptors else os.dup(2)
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1)):
        os.dup2(source, target)
        os.close(source)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as stack, suppress(BrokenPipeError):
        child = _Child(_WorkerProxy(requests, answers), stack)
        if descriptors:
            answer_probes(descriptors[1], child.stack_of_job)
        child.serve()


if __name__ == "__main__":
    main()
