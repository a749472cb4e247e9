"""Runs jobs in child processes, which can be killed at once and whose crashes touch no other job.

Parent and child talk in length-prefixed MessagePack over the child's standard input and output.
"""

import logging
import signal
import subprocess
import sys
from contextlib import suppress
from time import monotonic
from typing import IO

from msgspec import Struct, msgpack

from treadle.engines import ops
from treadle.engines.records import Details, Settlement
from treadle.model.errors import InvalidOption, JobCrashed, StoreError
from treadle.model.fleet import LogLine
from treadle.model.jobs import Progress
from treadle.tasks.gates import start_within
from treadle.tasks.registry import Registry, import_path, importable_module
from treadle.worker.executor import Executor
from treadle.worker.outcomes import Outcomes
from treadle.worker.reporting.capture import relay
from treadle.worker.run import Ending, Input, Run

log = logging.getLogger("treadle")

IN_CHILD = False
_MAX_CRASHES = 20  # for a job that takes its whole worker down, even from a child


class Load(Struct, tag=True):
    """Import `modules`, and get ready to run `task` on the worker's store. A redis-py client has no `url`."""

    path: list[str]
    modules: list[str]
    task: str
    log_level: int
    url: str | None
    namespace: str


class Loaded(Struct, tag=True):
    error: str | None = None


class Start(Struct, tag=True):
    key: int
    line: str
    body: bytes
    details: Details | None
    session: str
    clock_offset: float
    input: Input | None


class Progressed(Struct, tag=True):
    progress: Progress


class Logged(Struct, tag=True):
    """`shown` says that a handler in the child has had it."""

    line: LogLine
    level: int
    shown: bool


class StepCall(Struct, tag=True):
    """Saves a step, or with no `name` asks for them all."""

    name: str | None = None
    value: bytes = b""


class StepReply(Struct, tag=True):
    steps: dict[str, bytes] = {}
    error: str | None = None


class Ended(Struct, tag=True):
    result: bytes | None = None
    settlement: Settlement | None = None


Message = Load | Loaded | Start | Progressed | Logged | StepCall | StepReply | Ended
_decode = msgpack.Decoder(Message).decode


def send(pipe: IO[bytes], message: Message) -> None:
    data = msgpack.encode(message)
    pipe.write(len(data).to_bytes(4) + data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    size = int.from_bytes(pipe.read(4))
    data = pipe.read(size)
    if not size or len(data) < size:
        raise EOFError
    message: Message = _decode(data)
    return message


def describe_exit(code: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"


def _answer(call: StepCall, run: Run) -> StepReply:
    assert run.host
    try:
        if call.name is None:
            return StepReply(ops.run(run.host.load_steps(run)))
        ops.run(run.host.save_step(run, call.name, call.value))
    except StoreError as error:
        return StepReply(error=str(error))
    return StepReply()


class _Child:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "treadle.worker.isolated_child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout
        self.tasks: set[str] = set()

    def close(self, patience: float = 0) -> int:
        with suppress(OSError):
            self.requests.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.process.kill()
        self.answers.close()
        return self.process.wait()


class Children:
    """Children are reused, and there are never more than there are slots."""

    def __init__(self, registry: Registry, outcomes: Outcomes, executor: Executor) -> None:
        self._registry = registry
        self._outcomes = outcomes
        self._executor = executor
        self._idle: list[_Child] = []
        self._unloadable: set[str] = set()

    def execute(self, run: Run) -> Ending | None:
        """None for a crash suspect that a child cannot import."""
        task = run.definition
        # Importing a script that never asked for it could repeat whatever the script does.
        if not task.isolate and (task.function.__module__ == "__main__" or task.name in self._unloadable):
            return None
        run.raise_if_cancelled()
        if run.history.crashes >= _MAX_CRASHES:
            run.started = monotonic()
            raise JobCrashed(f"Its worker died {_MAX_CRASHES} times.")
        child = self._take()
        run.interrupt = lambda _: child.process.kill()
        try:
            ending = self._run_in(child, run)
        except (EOFError, OSError):
            run.started = run.started or monotonic()
            raise JobCrashed(f"Its process {describe_exit(child.close(patience=1))}.") from None
        except BaseException:
            child.close()
            raise
        finally:
            run.interrupt = None
        self._idle.append(child)
        return ending

    def _take(self) -> _Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).process.poll() is not None:
                child.close()
            return child
        return _Child()

    def _run_in(self, child: _Child, run: Run) -> Ending | None:
        cold = run.task not in child.tasks
        if cold and (error := self._load(child, run)):
            if not run.definition.isolate:
                self._unloadable.add(run.task)
                return None
            run.started = monotonic()
            raise InvalidOption(f"{run.task} has isolate=True, but a child process cannot load it: {error}")
        if cold and run.definition.isolate and monotonic() - run.claimed_at > start_within(run.definition):
            return run.handed_back()  # so late, it would crowd the next period's starts; now a child is ready
        if not self._executor.begin(run):  # the timeout starts only now, when the child is ready
            ops.run(self._executor.with_input(run))
        session, offset = self._outcomes.session, self._outcomes.clock_offset
        send(child.requests, Start(run.key, run.line, run.body, run.details, session, offset, run.input))
        while not isinstance(message := receive(child.answers), Ended):
            if isinstance(message, Progressed):
                run.progress(message.progress.done, message.progress.total, message.progress.message)
            elif isinstance(message, Logged):
                relay(message.line, message.level, message.shown)
            elif isinstance(message, StepCall):
                send(child.requests, _answer(message, run))
        run.raise_if_cancelled()
        return message.result or message.settlement

    def _load(self, child: _Child, run: Run) -> str | None:
        registry = self._registry
        hooks = [hook.function for hook in registry.lifespans + registry.middleware + registry.failure_hooks]
        functions = [
            run.definition.function,
            *(hook for hook in hooks if run.definition.isolate or hook.__module__ != "__main__"),
        ]
        modules = list(dict.fromkeys([*registry.include, *map(importable_module, functions)]))
        path, client = import_path(), registry.client
        url = client.location if isinstance(client.location, str) else None
        send(child.requests, Load(path, modules, run.task, logging.root.level, url, client.namespace))
        answer = receive(child.answers)
        assert isinstance(answer, Loaded)
        if not answer.error:
            child.tasks.add(run.task)
        return answer.error

    def close(self) -> None:
        for child in self._idle:
            child.requests.close()
        while self._idle:
            self._idle.pop().close(patience=2)
