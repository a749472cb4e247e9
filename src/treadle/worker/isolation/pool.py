"""Runs jobs in child processes, which can be ended for certain and whose crashes touch no other job."""

import logging
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic

import msgspec

from treadle.engines import ops
from treadle.engines.records import Details
from treadle.model.errors import InvalidOption, JobCrashed, JobTimedOut, StoreError
from treadle.tasks.functions import module_of
from treadle.tasks.registry import MAIN_MODULES, import_path, importable_name
from treadle.worker.context import WorkerContext
from treadle.worker.execution.arguments import read_with_input
from treadle.worker.execution.executor import Executor
from treadle.worker.execution.run import Run
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.verdicts import CodeMismatch, RaisedInChild
from treadle.worker.execution.watchdog import TIME_TO_CLEAN_UP
from treadle.worker.forks import keep_from_forks, no_forks
from treadle.worker.isolation import messages
from treadle.worker.isolation.messages import Message, receive, send
from treadle.worker.isolation.stack_probe import StackProbe
from treadle.worker.process_tree import ProcessTree, describe_exit
from treadle.worker.telemetry.capture import logging_about, relay, worker_in_context
from treadle.worker.telemetry.prints import PrintCapture

log = logging.getLogger("treadle")

IN_CHILD = False
_MAX_CRASHES = 20  # A job fails after this many crashes, even though it runs in a child.
_MAX_CRASHES_IN_WORKER = 5  # A job that no child can load fails after this many.
_TIME_TO_EXIT = 2.0


class _Child:
    """One child process. Only the thread that runs its current job talks to it."""

    def __init__(self, folder: str, environment: dict[str, str], prints: PrintCapture | None) -> None:
        self._prints = prints
        with ExitStack() as stack, ExitStack() as if_refused:
            # The child's standard output carries its answers, so it gets another descriptor to print to.
            descriptors: list[int] = []
            if sys.platform != "win32":
                stack.callback(os.close, output := os.dup(1))
                ours, theirs = socket.socketpair()
                if_refused.enter_context(ours)
                descriptors = [output, stack.enter_context(theirs).fileno()]
            self.tree = ProcessTree(
                [sys.executable, "-m", "treadle.worker.isolation.isolated_child", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=descriptors,
                cwd=folder,
                env=environment,
            )
            if_refused.pop_all()
        self._probe = StackProbe(ours, self.tree.process) if descriptors else None
        assert self.tree.process.stdin and self.tree.process.stdout
        self._requests, self._answers = self.tree.process.stdin, self.tree.process.stdout
        keep_from_forks(self._requests)
        self.tasks: set[str] = set()

    @property
    def alive(self) -> bool:
        return self.tree.process.poll() is None

    def ask(self, request: Message, run: Run) -> Message:
        """Send a request, and serve the job's own calls until the answer comes. Raises JobCrashed."""
        assert run.host
        waits: list[ExitStack] = []
        try:
            send(self._requests, request)
            while True:
                match message := receive(self._answers):
                    case messages.Progressed(progress):
                        run.last_progress = progress
                        run.host.progressed(run)
                    case messages.Emitted(chunk):
                        run.host.emitted(run, chunk)
                    case messages.Logged(line, level, shown):
                        relay(line, level, shown)
                    case messages.Printed(stream, text) if self._prints:
                        self._prints.take(run, stream, text.decode(errors="surrogatepass"))
                    case messages.Waiting(begun=True):
                        waits.append(ExitStack())
                        waits[-1].enter_context(run.host.waiting(run))
                    case messages.Waiting():
                        waits.pop().close()
                    case messages.StepCall():
                        send(self._requests, _step_reply(message, run))
                    case _:
                        return message
        except (EOFError, OSError, msgspec.DecodeError):
            raise JobCrashed(f"Its process {describe_exit(self.close(TIME_TO_CLEAN_UP))}.") from None
        finally:
            for wait in waits:
                wait.close()

    def read_stack(self) -> str | None:
        return self._probe.read() if self._probe else None

    def interrupt(self, run: Run) -> None:
        """Tell the job to stop. After a timeout, a thread first notes where it is, as the caller must not wait."""
        if isinstance(timeout := run.stop_reason, JobTimedOut) and run.started:
            with suppress(RuntimeError):  # The system has no thread to spare, so the stack goes unrecorded.
                threading.Thread(target=self._time_out, args=(timeout,), daemon=True).start()
                return
        self.tree.interrupt()

    def _time_out(self, timeout: JobTimedOut) -> None:
        timeout.stack = self.read_stack()
        self.tree.interrupt()

    def call_hooks(self, run: Run, details: Details, priority: int) -> None:
        try:
            self.ask(messages.CallHooks(details, priority), run)
        except JobCrashed as crash:
            log.error("An on_failure hook crashed for job %s. %s", run.id, crash)

    def ask_to_exit(self) -> None:
        with suppress(OSError):
            self._requests.close()

    def close(self, timeout: float) -> int:
        self.ask_to_exit()
        code = self.tree.close(timeout)
        self._answers.close()
        if self._probe:
            self._probe.close()
        return code


def _step_reply(call: messages.StepCall, run: Run) -> messages.StepReply:
    assert run.host
    try:
        if call.name is None or call.value is None:
            return messages.StepReply(ops.run(run.host.load_steps(run, call.name)))
        ops.run(run.host.save_step(run, call.name, call.value))
    except Exception as error:
        if not isinstance(error, StoreError) and error is not run.stop_reason:
            raise
        return messages.StepReply(error=str(error))
    return messages.StepReply()


class Children:
    """A pool of child processes. A child is used again unless its job was stopped, or it has grown too large."""

    def __init__(self, context: WorkerContext, executor: Executor, settler: Settler) -> None:
        self._registry = context.registry
        self._clock = context.clock
        self._executor = executor
        self._settler = settler
        self._slots = context.slots
        self._max_memory = context.settings.max_memory
        self._prints = context.prints
        self._idle: list[_Child] = []
        self._unloadable: set[str] = set()
        # Children get the folder, environment and path as they are now, before any job has changed them.
        self._folder, self._environment, self._path = os.getcwd(), dict(os.environ), import_path()  # noqa: PTH109
        self._main_module = importable_name("__main__")

    def attempt(self, run: Run) -> bool:
        """Make an attempt in a child, and settle it. Returns False if the worker has to make the attempt itself.

        A job comes here if its task has `isolate=True`, or if the job is suspected of crashing workers.
        """
        crashes = run.history.crashes
        if crashes >= _MAX_CRASHES:
            self._fail(run, f"Its worker died {crashes} times.")
            return True
        # Importing a script that never asked for isolation could repeat whatever the script does.
        in_script = module_of(run.definition.function) in MAIN_MODULES
        may_load = run.definition.isolate or not (in_script or run.task in self._unloadable)
        if may_load and self._attempt_in_child(run):
            return True
        if crashes < _MAX_CRASHES_IN_WORKER:
            return False
        self._fail(run, f"Its worker died {crashes} times, and it cannot run in a process of its own.")
        return True

    def _fail(self, run: Run, reason: str) -> None:
        run.started = monotonic()
        self._settler.settle(run, JobCrashed(reason))

    def _attempt_in_child(self, run: Run) -> bool:
        """Run the job in a child and settle it, or hand it back. Returns False if the child cannot load its task."""
        try:
            child = self._take()
        except OSError as error:
            self._slots.withhold(run, f"cannot start a process ({error})")
            self._settler.hand_back(run)
            return True
        run.interrupt, run.kill, run.read_stack = child.interrupt, child.tree.kill, child.read_stack
        try:
            outcome = self._call(child, run)
        except BaseException as error:
            run.started = run.started or (0 if run.stop_reason else monotonic())
            outcome = error
        # The job's processes must end before it is settled, because settling frees its limits.
        if run.stop_reason is not None:
            child.close(max(0, run.stopped_at + TIME_TO_CLEAN_UP - monotonic()))
        if outcome is not None:
            self._settler.settle(run, (run.stop_reason or outcome) if isinstance(outcome, bytes) else outcome)
        run.interrupt = run.kill = run.read_stack = None
        self._put_back(child, run)
        return outcome is not None

    def _take(self) -> _Child:
        """Return an idle child that is still alive, or else start a new one."""
        with suppress(IndexError):
            while not (child := self._idle.pop()).alive:
                child.close(0)
            return child
        with no_forks:
            return _Child(self._folder, self._environment, self._prints)

    def _put_back(self, child: _Child, run: Run) -> None:
        too_large = self._max_memory and (memory := child.tree.memory) > self._max_memory
        if too_large:
            with logging_about(run):
                log.info(
                    "Replacing the isolated child that ran job %s: it uses %.0f MiB", run.id, memory / 2**20
                )
        reusable = child.alive and run.stop_reason is None and not too_large
        if reusable and len(self._idle) < self._slots.count:
            self._idle.append(child)
        else:
            child.close(_TIME_TO_EXIT)

    def _call(self, child: _Child, run: Run) -> bytes | BaseException | None:
        """Return the attempt's result or error, or None if the child cannot load a task that has no `isolate=True`."""
        run.raise_if_cancelled()
        if run.task not in child.tasks and (loaded := self._load(child, run)).error:
            if run.definition.isolate:
                error = InvalidOption(
                    f"{run.task} has isolate=True, but a child cannot load it: {loaded.error}"
                )
                if loaded.code_has_changed:
                    raise CodeMismatch from error
                raise error
            self._unloadable.add(run.task)
            return None
        if not self._executor.begin(run):  # The timeout starts only now, when the child is ready.
            ops.run(read_with_input(self._registry.client, run))
        assert run.host
        job = (run.key, run.line, run.body, run.created, run.details)
        session, offset = run.host.session, self._clock.offset
        start = messages.Start(
            *job, session, worker_in_context(), offset, run.input, run.deadline, run.counted_start
        )
        finished = child.ask(start, run)
        assert isinstance(finished, messages.Finished)
        run.counted_start = finished.counted_start
        if finished.verdict:
            return RaisedInChild(finished.verdict, partial(child.call_hooks, run))
        return finished.result

    def _load(self, child: _Child, run: Run) -> messages.Loaded:
        """Have the child load the job's task."""
        registry, client = self._registry, self._registry.client
        hooks = [*registry.lifespans, *registry.middleware, *registry.failure_hooks, *registry.enqueue_hooks]
        modules = [
            module_of(run.definition.function),
            *registry.set_up_by,
            *(module_of(hook.function) for hook in hooks),
        ]
        wanted = [
            self._main_module if module in MAIN_MODULES else module
            for module in dict.fromkeys([*registry.include, *modules])
            if run.definition.isolate or module not in MAIN_MODULES
        ]
        url = client.location if isinstance(client.location, str) else None
        echo = self._prints.echo if self._prints else None
        request = messages.Load(self._path, wanted, run.task, logging.root.level, url, client.namespace, echo)
        loaded = child.ask(request, run)
        assert isinstance(loaded, messages.Loaded)
        if not loaded.error:
            child.tasks.add(run.task)
        return loaded

    def close(self) -> None:
        deadline = monotonic() + _TIME_TO_EXIT
        for child in self._idle:
            child.ask_to_exit()
        while self._idle:
            self._idle.pop().close(max(0, deadline - monotonic()))
