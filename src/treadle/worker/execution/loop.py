"""The event loop that runs a worker's async jobs and hooks, made safe from what those do."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar, cast

from msgspec import Struct

from treadle.tasks.context import running_job
from treadle.tasks.steps import is_inside_step
from treadle.worker.execution.job_task import JobTask
from treadle.worker.forks import exit_fork

T = TypeVar("T")

_BLOCKED_AFTER = 1.0


class ExitInSubtask(BaseException):
    """Carries a SystemExit or KeyboardInterrupt out of a job's subtask, where asyncio would stop the loop for it."""

    def __init__(self, raised: BaseException) -> None:
        self.raised = raised


class Awaited(Struct, Generic[T]):
    """What an awaitable returned or raised. A future's own `set_exception` would lose an error that is falsy."""

    value: T | None
    error: BaseException | None

    def get(self) -> T:
        if self.error is not None:
            raise self.error
        return cast(T, self.value)


class LoopThread(threading.Thread):
    """The thread of an event loop that Treadle has started itself."""


class Loop:
    """The caller's event loop, or else one on a thread of its own, which starts when it is first needed."""

    def __init__(self) -> None:
        self.daemon = True
        self.thread_id: int | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._closing = False
        self._tasks: set[JobTask] = set()  # The loop itself keeps only weak references to its tasks.
        self._pinged_at: float | None = None

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Use the running loop, with a task factory that wraps the loop's own."""
        loop = self._loop = asyncio.get_running_loop()
        self.thread_id = threading.get_ident()
        usual = loop.get_task_factory()
        loop.set_task_factory(make_task := partial(_make_task, usual, borrowed=True))
        try:
            yield
        finally:
            if loop.get_task_factory() is make_task:
                loop.set_task_factory(usual)

    def get(self) -> asyncio.AbstractEventLoop:
        """Return the loop. Raises RuntimeError if its thread cannot be started, and a later call tries again."""
        with self._lock:
            if self._loop is None:
                loop = _new_loop()
                loop.set_task_factory(partial(_make_task, None, borrowed=False))
                thread = LoopThread(target=self._serve, args=(loop,), name="treadle-loop", daemon=self.daemon)
                try:
                    thread.start()
                except RuntimeError:
                    loop.close()
                    raise
                self._loop, self._thread, self._pid = loop, thread, os.getpid()
            return self._loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        self.thread_id = threading.get_ident()
        with asyncio.Runner(loop_factory=lambda: loop):
            # A job stops the loop by calling `stop`, or by exiting in a subtask. In that case the subtask has the
            # error by now, and passes it on to whoever awaits it once the loop runs again.
            while not self._closing:
                try:
                    loop.run_forever()
                except (SystemExit, KeyboardInterrupt) as raised:
                    self._exit_if_forked(raised)

    def _exit_if_forked(self, raised: BaseException | None) -> None:
        if os.getpid() != self._pid:
            exit_fork(raised)

    @property
    def dead(self) -> bool:
        return self._loop is not None and self._loop.is_closed()

    def ping(self) -> None:
        """Ask the loop for a sign of life, unless the last request is still unanswered."""
        if self._loop is not None and self._pinged_at is None:
            self._pinged_at = time.monotonic()
            self.soon(setattr, self, "_pinged_at", None)

    @property
    def blocked_for(self) -> float:
        """For how many seconds one task has kept the loop from answering a ping. It is 0 for the first second."""
        pinged_at = self._pinged_at
        waited = 0 if pinged_at is None else time.monotonic() - pinged_at
        # With no task running, the loop is only waiting for its turn, as after a pause of the whole process.
        return waited if waited >= _BLOCKED_AFTER and asyncio.current_task(self._loop) else 0

    def soon(self, callback: Callable[..., object], *args: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, which the worker finds out from `dead`.
            self.get().call_soon_threadsafe(callback, *args)

    def start(self, awaitable: Awaitable[T]) -> Future[Awaited[T]]:
        """Await it in a new task on the loop."""
        future: Future[Awaited[T]] = Future()

        async def relay() -> None:
            try:
                value = await awaitable
            except BaseException as error:
                self._exit_if_forked(error)
                future.set_result(Awaited(None, error))
            else:
                self._exit_if_forked(None)
                future.set_result(Awaited(value, None))

        def cancelled_early(_: object) -> None:
            if not future.done():
                future.set_result(Awaited(None, asyncio.CancelledError()))

        def start_task() -> None:
            self._tasks.add(task := JobTask(relay()))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(cancelled_early)

        self.get().call_soon_threadsafe(start_task)
        return future

    def call(self, awaitable: Awaitable[T]) -> T:
        """Await it on the loop, and wait for that from another thread."""
        return self.start(awaitable).result().get()

    def close(self) -> None:
        if self._thread and self._loop:
            self._closing = True
            self.soon(self._loop.stop)
            self._thread.join(timeout=0.5)


def _make_task(
    usual: Callable[..., Any] | None,
    loop: asyncio.AbstractEventLoop,
    coroutine: Any,
    *,
    borrowed: bool,
    **options: Any,
) -> Any:
    """Make a task, and note it as a subtask of the current job. An exit in a subtask must not stop a borrowed loop."""
    job = running_job()
    guarded = _without_exits(coroutine) if job and borrowed else coroutine
    task = usual(loop, guarded, **options) if usual else asyncio.Task(guarded, loop=loop, **options)
    if guarded is not coroutine:
        # A task that is cancelled before its first step would leave the coroutine never awaited.
        task.add_done_callback(lambda _: coroutine.close())
    if job and not is_inside_step():
        if job.subtasks is None:
            job.subtasks = set()
        job.subtasks.add(task)
        task.add_done_callback(job.subtasks.discard)
    return task


async def _without_exits(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as raised:
        raise ExitInSubtask(raised) from raised


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
