"""Makes one attempt at a job: reads its arguments, and calls its task inside the middleware and its providers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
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
from treadle.tasks.supply import Opened, Supplier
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
    A job that `is_held` goes back unstarted.
    """

    def __init__(
        self,
        registry: Registry,
        session: str,
        clock: Clock,
        loop: Loop,
        supplier: Supplier,
        on_deadline: Callable[[float], None],
        is_held: Callable[[Run], bool] = lambda run: False,
    ) -> None:
        self._is_held = is_held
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
            if self._registry.middleware and task.name not in BUILT_IN_TASKS:
                pause = _Pause(run)
                value = self._call_in_middleware(run, (args, kwargs), pause)
                pause.raise_again()
            elif task.needs:
                value = self._call_in_providers(run, args, kwargs)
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
            if self._registry.middleware:
                pause = _Pause(run)
                value = await self._acall_in_middleware(run, (args, kwargs), pause)
                pause.raise_again()
            elif run.definition.needs:
                value = await self._acall_in_providers(run, args, kwargs)
            else:
                value = await run.definition.function(*args, **kwargs)
            return self._encode(run, value)
        except BaseException as error:
            return exit_fork(error) if self._in_fork else error

    def _call_in_middleware(self, run: Run, arguments: Arguments, pause: "_Pause", depth: int = 0) -> Any:
        """Enter the middleware from this depth on, and call the task inside. An `ExitStack` would be much slower.

        It returns None if a middleware swallows an error, or if `pause` holds one.
        """
        if depth == len(middleware := self._registry.middleware):
            with pause:
                return self._call_in_providers(run, *arguments)
        else:
            with hooks.for_thread(middleware[depth], self._loop, run):
                return self._call_in_middleware(run, arguments, pause, depth + 1)

    async def _acall_in_middleware(
        self, run: Run, arguments: Arguments, pause: "_Pause", depth: int = 0
    ) -> Any:
        if depth == len(middleware := self._registry.middleware):
            with pause:
                return await self._acall_in_providers(run, *arguments)
        elif hasattr(manager := middleware[depth].function(run), "__aenter__"):
            async with manager:
                return await self._acall_in_middleware(run, arguments, pause, depth + 1)
        else:
            with manager:
                return await self._acall_in_middleware(run, arguments, pause, depth + 1)

    def _call_in_providers(self, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        task, opened = run.definition, Opened()
        try:
            if task.needs:
                args, kwargs = task.signature.inject(args, kwargs, self._supplier.values(task.needs, opened))
            self._check_start(run)  # Middleware and providers may have taken a while.
            if (value := task.function(*args, **kwargs)) is not None:
                value = self._awaited(run, value)
        except BaseException as error:
            opened.close(None if _is_pause(run, error) else error)
            raise
        opened.close()
        return value

    async def _acall_in_providers(self, run: Run, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        task, opened = run.definition, Opened()
        try:
            if task.needs:
                args, kwargs = task.signature.inject(
                    args, kwargs, await self._supplier.avalues(task.needs, opened)
                )
            self._check_start(run)
            value = await task.function(*args, **kwargs)
        except BaseException as error:
            await opened.aclose(None if _is_pause(run, error) else error)
            raise
        await opened.aclose()
        return value

    def begin(self, run: Run) -> Arguments | None:
        """Start the attempt and its timeout. Returns the arguments, or None if they need a workflow's input."""
        if run.stop_reason is not None:
            raise run.stop_reason
        run.started = monotonic()
        arguments = read_arguments(run)
        if run.details or run.counted_start or run.members:
            self._check_start(run)
        if run.definition.timeout or (run.options and "timeout" in run.options):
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
        if run.stop_reason is not None:
            raise run.stop_reason
        if start := run.counted_start:
            start.measure_delay()
            if start.late:
                raise NotStarted
        if not (run.details or run.members):
            return
        if self._is_held(run):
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
        run.asyncio_task, run.event_loop, run.interrupt = task, task.get_loop(), self._interrupt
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


def _is_pause(run: Run, error: BaseException) -> bool:
    """Whether the error means a sleep or a refused start, which middleware and providers must see as a normal end.

    One that opens a transaction would otherwise roll back the work of steps that are saved as done.
    """
    return isinstance(deciding_error(run, error), Asleep | NotStarted)


class _Pause:
    """Holds back the exception of a pause until the middleware has ended."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._held: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> bool:
        if raised is not None and _is_pause(self._run, raised):
            self._held = raised
        return self._held is not None

    def raise_again(self) -> None:
        if self._held is not None:
            raise self._held
