"""Makes one attempt at a job: reads its arguments, and calls its task inside the middleware and its providers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from time import monotonic
from typing import Any

from treadle.codec.results import encode_success
from treadle.codec.signature import Arguments
from treadle.engines import ops
from treadle.engines.forks import reset_in_child
from treadle.engines.records import BUILT_IN_TASKS, MICRO
from treadle.tasks.context import raise_if_asleep
from treadle.tasks.registry import Registry
from treadle.tasks.steps import Asleep
from treadle.tasks.supply import Supplier, with_values
from treadle.worker.clock import Clock
from treadle.worker.execution import hooks
from treadle.worker.execution.arguments import read_arguments, read_with_input
from treadle.worker.execution.item_results import outcomes_of_items
from treadle.worker.execution.job_task import JobTask
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import Returned, Run
from treadle.worker.execution.verdicts import Expired, NotStarted, Unrunnable, deciding_error
from treadle.worker.forks import exit_fork


class Executor:
    """Calls a job's function. `call` and `acall` return the encoded result, or else whatever was raised.

    The caller passes that on to the settler. `on_deadline` is told the deadline of each attempt that has a timeout.
    """

    def __init__(
        self,
        registry: Registry,
        session: str,
        clock: Clock,
        loop: Loop,
        supplier: Supplier,
        on_deadline: Callable[[float], None],
        held_tags: Set[str] = frozenset(),
    ) -> None:
        self._held_tags = held_tags
        self._registry = registry
        self._session = session
        self._clock = clock
        self._loop = loop
        self._supplier = supplier
        self._on_deadline = on_deadline
        self._interrupt = self._cancel_soon  # Bound once, and not for each job.
        self._pid = os.getpid()
        reset_in_child(self, Executor._note_fork)

    def _note_fork(self) -> None:
        self._in_fork = os.getpid() != self._pid

    def call(self, run: Run) -> Returned:
        """Make the attempt on this thread."""
        try:
            args, kwargs = run.arguments = self.begin(run) or ops.run(
                read_with_input(self._registry.client, run)
            )
            task = run.definition
            if task.needs or (self._registry.middleware and task.name not in BUILT_IN_TASKS):
                value = self._call_wrapped(run, args, kwargs)
            elif (value := task.function(*args, **kwargs)) is not None:
                value = self._awaited(run, value)
            return self._encode(run, value)
        except BaseException as error:
            return exit_fork(error) if self._in_fork else error

    async def acall(self, run: Run) -> Returned:
        """Make the attempt in the current asyncio task, which the caller notes in `run.asyncio_task`."""
        try:
            run.interrupt = self._interrupt
            client = self._registry.client
            args, kwargs = run.arguments = self.begin(run) or await ops.arun(read_with_input(client, run))
            if run.definition.needs or self._registry.middleware:
                value = await self._acall_wrapped(run, args, kwargs)
            else:
                value = await run.definition.function(*args, **kwargs)
            return self._encode(run, value)
        except BaseException as error:
            return exit_fork(error) if self._in_fork else error

    def _call_wrapped(self, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call the task inside the middleware, and inside the providers of its dependencies."""
        task, ending = run.definition, _Ending(run)
        with ExitStack() as stack:
            if self._registry.middleware:
                hooks.enter_middleware(stack, self._registry.middleware, self._loop, run)
                stack.push(ending.restore_error)
            if task.needs:
                args, kwargs = with_values(
                    task.signature.whole.parameters, args, kwargs, self._supplier.values(task.needs, stack)
                )
            with ending:
                self._check_start(run)
                return self._awaited(run, task.function(*args, **kwargs))
        return ending.raise_again()

    async def _acall_wrapped(self, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        task, ending = run.definition, _Ending(run)
        async with AsyncExitStack() as stack:
            if self._registry.middleware:
                await hooks.aenter_middleware(stack, self._registry.middleware, run)
                stack.push(ending.restore_error)
            if task.needs:
                values = await self._supplier.avalues(task.needs, stack)
                args, kwargs = with_values(task.signature.whole.parameters, args, kwargs, values)
            with ending:
                self._check_start(run)
                return await task.function(*args, **kwargs)
        return ending.raise_again()

    def begin(self, run: Run) -> Arguments | None:
        """Start the attempt and its timeout. Returns the arguments, or None if they need a workflow's input."""
        if run.stop_reason is not None:
            raise run.stop_reason
        run.started = monotonic()
        arguments = read_arguments(run)
        if run.details or run.counted_start or run.members:
            self._check_start(run)
        if run.options or run.definition.timeout:
            self._start_timeout(run)
        return arguments

    def _start_timeout(self, run: Run) -> None:
        if timeout := (run.options or {}).get("timeout", run.definition.timeout):
            try:
                run.deadline = run.started + timeout
            except TypeError as error:  # The stored job is damaged.
                raise Unrunnable from error
            self._on_deadline(run.deadline)

    def _check_start(self, run: Run) -> None:
        """Refuse to call the function if the job was told to stop, would break a rate, is held or has expired."""
        run.raise_if_cancelled()
        if start := run.counted_start:
            start.measure_delay()
            if start.late:
                raise NotStarted
        if self._held_tags and any(not self._held_tags.isdisjoint(tags) for tags in run.item_tags):
            raise NotStarted
        for job in run.members or [run]:
            if job.details and job.details.expires and job.details.expires < self._clock.now() * MICRO:
                if not job.details.history:
                    raise NotStarted  # Once it is back in the store, its timer cancels it.
                if all(entry.mismatched_since for entry in job.history.entries):
                    raise Expired("It expired before it could start.")

    def _awaited(self, run: Run, value: Any) -> Any:
        """Await the value if it is awaitable, as from an async task that is isolated or behind a plain decorator."""
        return self._loop.call(self._await(run, value)) if hasattr(type(value), "__await__") else value

    async def _await(self, run: Run, awaitable: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert isinstance(task, JobTask)
        run.asyncio_task, run.interrupt = task, self._interrupt
        if run.stop_reason is not None:
            self._cancel_soon(run)
        try:
            return await awaitable
        except BaseException as raised:
            task.mark_if_interrupted(run, raised)
            raise
        finally:
            run.asyncio_task = None

    def _cancel_soon(self, run: Run) -> None:
        self._loop.soon(lambda: run.asyncio_task and run.asyncio_task.cancel())

    def _encode(self, run: Run, value: Any) -> Returned:
        if self._in_fork:
            exit_fork(None)
        if run.stop_reason is not None:  # It may have returned early, so its value proves nothing.
            raise run.stop_reason
        if run.asleep_until:
            raise_if_asleep(run)
        task, offset = run.definition, self._clock.offset
        if task.batch:
            times = run.started + offset, monotonic() + offset
            return outcomes_of_items(
                run, value, partial(encode_success, task.signature.result_codec, *times, self._session)
            )
        try:
            return encode_success(
                task.signature.result_codec, run.started + offset, monotonic() + offset, self._session, value
            )
        except Exception as error:
            raise Unrunnable from error


class _Ending:
    """Sees to it that what wraps a task, which is middleware and providers, gets the right view of how it has ended.

    It holds back the exception for a sleep or a refused start until they have seen a normal end. One that opens a
    transaction would otherwise roll back the work of steps that are saved as done. It also keeps a provider from
    swallowing the task's error, which only middleware may do.
    """

    __slots__ = ("_error", "_pause", "_run")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._error: BaseException | None = None
        self._pause: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> bool:
        if raised is not None and isinstance(deciding_error(self._run, raised), Asleep | NotStarted):
            self._pause = raised
            return True
        self._error = raised
        return False

    def restore_error(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        """Raise the task's error if the providers have swallowed it. This is called before the middleware ends."""
        error, self._error = self._error, None
        if error is not None and raised is None:
            raise error

    def raise_again(self) -> None:
        """Raise what has been held back or swallowed, unless it was middleware that swallowed it."""
        if (raised := self._error if self._pause is None else self._pause) is not None:
            raise raised
