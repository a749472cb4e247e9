"""One attempt at a job: read its arguments, call the task inside the middleware, and say how it ended."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from math import inf
from time import monotonic
from types import CoroutineType
from typing import Any

from treadle.codec.results import encode_success
from treadle.codec.signature import Arguments
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import Settlement
from treadle.model.errors import JobCrashed, StoreError
from treadle.model.jobs import State
from treadle.tasks.context import current
from treadle.tasks.registry import Registry
from treadle.worker import hooks
from treadle.worker.inputs import GATHER_TASK, decode_input, read_input
from treadle.worker.outcomes import Outcomes, Unrunnable
from treadle.worker.run import Ending, Interrupted, Run
from treadle.worker.runners import Loop

log = logging.getLogger("treadle")

_MAX_CRASHES_IN_PROCESS = 5


class Executor:
    """`on_deadline` hears of each attempt that has a timeout. `isolated` runs one in a child process, if it can."""

    def __init__(
        self,
        engine: Engine | None,
        registry: Registry,
        outcomes: Outcomes,
        loop: Loop,
        on_deadline: Callable[[float], None],
    ) -> None:
        self.isolated: Callable[[Run], Ending | None] = lambda run: None
        self._client = registry.client
        self._engine = engine
        self._registry = registry
        self._outcomes = outcomes
        self._loop = loop
        self._on_deadline = on_deadline
        self._interrupt = self._cancel_soon

    def in_thread(self, run: Run) -> Ending:
        current.set(run)
        try:
            if not (run.isolated and (ending := self._in_child(run))):
                args, kwargs = self.begin(run) or ops.run(self.with_input(run))
                value = None
                if self._registry.middleware and run.definition is not GATHER_TASK:
                    with ExitStack() as stack:
                        hooks.enter_all(stack, self._registry.middleware, self._loop, run)
                        value = self._call(run, args, kwargs)
                else:
                    value = self._call(run, args, kwargs)
                ending = self._succeed(run, value)
        except BaseException as error:
            ending = self.fail(run, error)
        if run.options:
            self._conclude(run, ending)
        return ending

    async def on_loop(self, end: Callable[[Run, Ending], None], run: Run) -> None:
        current.set(run)
        ending: Ending
        try:
            run.interrupt = self._interrupt
            args, kwargs = self.begin(run) or await ops.arun(self.with_input(run))
            value = None
            if self._registry.middleware:
                async with AsyncExitStack() as stack:
                    await hooks.aenter_all(stack, self._registry.middleware, run)
                    value = await run.definition.function(*args, **kwargs)
            else:
                value = await run.definition.function(*args, **kwargs)
            ending = self._succeed(run, value)
        except BaseException as raised:
            if isinstance(raised, GeneratorExit) and not _is_running(run):
                raise  # its loop has gone, and the coroutine is being collected
            run.interrupt = None
            if (
                isinstance(raised, asyncio.CancelledError)
                and run.asyncio_task
                and run.asyncio_task.cancelling()
            ):
                run.stop(Interrupted("The event loop is shutting down."))
            ending, error = self._outcomes.settle(run, raised)
            if ending.state is State.FAILED and self._registry.failure_hooks:
                with suppress(asyncio.CancelledError):
                    await asyncio.to_thread(self._report, run, ending, error)
            del error
        if run.options and not run.options.keys().isdisjoint(self._registry.epilogues):
            with suppress(asyncio.CancelledError):
                await asyncio.to_thread(self._conclude, run, ending)
        run.asyncio_task = (
            None  # like `error`, it would close a cycle, and collecting those costs more than a job
        )
        end(run, ending)

    def fail(self, run: Run, raised: BaseException) -> Settlement:
        settlement, error = self._outcomes.settle(run, raised)
        if settlement.state is State.FAILED and self._registry.failure_hooks:
            self._report(run, settlement, error)
        return settlement

    def begin(self, run: Run) -> Arguments | None:
        """Starts the clock. The arguments are None if the first of them has yet to be read, by `with_input`."""
        if run.stop_reason is not None:
            raise run.stop_reason
        run.started = monotonic()
        task, timeout = run.definition, run.definition.timeout
        try:
            if run.members:
                arguments: Arguments | None = ([[_item(member) for member in run.members]], {})
            else:
                args, kwargs, options = task.signature.read(run.body)
                if options:
                    run.options, timeout = options, options.get("timeout", timeout)
                arguments = None if options and "input" in options else task.signature.arguments(args, kwargs)
                if task.batch and arguments:
                    arguments = [[_only(arguments)]], {}
            if timeout:
                run.deadline = run.started + timeout
                self._on_deadline(run.deadline)
            return arguments
        except Exception as error:
            raise Unrunnable from error

    def with_input(self, run: Run) -> ops.Op[Arguments]:
        if run.input is None:
            run.input = yield from read_input(self._client, run)
        try:
            args, kwargs, _ = run.definition.signature.read(run.body)
            arguments = run.definition.signature.arguments([decode_input(self._client, run), *args], kwargs)
        except Exception as error:
            raise Unrunnable from error
        return ([[_only(arguments)]], {}) if run.definition.batch else arguments

    def _in_child(self, run: Run) -> Ending | None:
        ending = self.isolated(run)
        if ending is None and (crashes := run.history.crashes) >= _MAX_CRASHES_IN_PROCESS:
            run.started = monotonic()
            raise JobCrashed(
                f"Its worker died {crashes} times, and it cannot be run in a process of its own."
            )
        return ending

    def _call(self, run: Run, args: Any, kwargs: Any) -> Any:
        value = run.definition.function(*args, **kwargs)
        # An async task that is isolated, or hidden behind a plain decorator.
        return self._loop.call(value) if type(value) is CoroutineType else value

    def _succeed(self, run: Run, value: Any) -> bytes:
        run.deadline = inf
        if run.stop_reason is not None:  # it may have returned early, so its value proves nothing
            raise run.stop_reason
        task, offset = run.definition, self._outcomes.clock_offset
        try:
            return encode_success(
                task.signature.codec,
                run.started + offset,
                monotonic() + offset,
                self._outcomes.session,
                None if task.batch else value,
            )
        except Exception as error:
            raise Unrunnable from error

    def _conclude(self, run: Run, ending: Ending) -> None:
        """Runs the job's epilogues, if this is its end and the job is still ours. A child leaves it to its parent."""
        options, succeeded = run.options or {}, isinstance(ending, bytes)
        if not self._engine or not (isinstance(ending, bytes) or ending.state is State.FAILED):
            return
        for name in options.keys() & self._registry.epilogues.keys():
            try:
                records = ops.run(self._engine.peek([run.key]))
                if records and records[0].session == self._outcomes.session:
                    ops.run(self._registry.epilogues[name](options[name], succeeded))
            except Exception:
                log.exception("The %s of job %s was not told that the job has ended", name, run.id)

    def _cancel_soon(self, run: Run) -> None:
        self._loop.soon(lambda: run.interrupt and run.asyncio_task and run.asyncio_task.cancel())

    def _report(self, run: Run, settlement: Settlement, error: BaseException) -> None:
        """Hooks run before the failure is recorded, so that a crash repeats them and never skips them."""
        run.deadline, priority = inf, run.definition.placement.priority
        with suppress(StoreError):
            for record in ops.run(self._engine.peek([run.key])) if self._engine else ():
                if record.session != self._outcomes.session:
                    return
                priority = record.priority
        job = self._outcomes.as_failed(run, settlement, priority)
        hooks.report_failure(self._registry.failure_hooks, self._loop, job, error)


def _is_running(run: Run) -> bool:
    task = run.asyncio_task  # None during an eager first step
    return task is None or asyncio.current_task(task.get_loop()) is task


def _only(arguments: Arguments) -> Any:
    args, kwargs = arguments
    return args[0] if args else next(iter(kwargs.values()))


def _item(member: Run) -> Any:
    signature = member.definition.signature
    args, kwargs, options = signature.read(member.body)
    member.options = options
    return _only(signature.arguments(args, kwargs))
