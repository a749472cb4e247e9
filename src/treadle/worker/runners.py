"""What jobs run on: threads and an event loop."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any, TypeVar

from treadle.worker.run import Ending, Run
from treadle.worker.slots import Slots

T = TypeVar("T")

_STARTED_AT_ONCE = 1000  # so that the loop also gets to its other work


class Threads:
    """Wakes one thread at a time, and that one wakes the next, so short jobs never start a stampede."""

    def __init__(self, slots: Slots, execute: Callable[[Run], Ending], context: Context) -> None:
        self._slots = slots
        self._execute = execute
        self._context = context
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._idle: list[None] = []
        self._waking = False

    def wake(self) -> None:
        if self._waking:
            return
        self._waking = True
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._work, name="treadle-job", daemon=True).start()
        self._calls.put(True)

    def _work(self) -> None:
        take, pass_on, execute, context = self._slots.take, self._slots.pass_on, self._execute, self._context
        while self._calls.get():
            self._waking = False
            while taken := take(False, 1):
                run: Run | None = taken.pop()
                while run:
                    run = pass_on(run, context.copy().run(execute, run))
            self._idle.append(None)
        self._calls.put(False)

    def close(self) -> None:
        self._calls.put(False)


class Loop:
    """The caller's event loop, or else one on a thread of its own, started when first needed."""

    def __init__(self, borrowed: asyncio.AbstractEventLoop | None = None) -> None:
        self.thread_id = threading.get_ident() if borrowed else None
        self._loop = borrowed
        self._stop = asyncio.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = _new_loop()
                self._thread = threading.Thread(
                    target=self._serve, args=(self._loop,), name="treadle-loop", daemon=True
                )
                self._thread.start()
            return self._loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        self.thread_id = threading.get_ident()
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._stop.wait())

    def soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed; its jobs go back when the worker stops
            self.get().call_soon_threadsafe(callback, *args, context=context)

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run it on the loop and wait for it, from another thread."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.get()).result()

    def close(self) -> None:
        if self._thread:
            self.soon(self._stop.set)
            self._thread.join(timeout=0.5)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class Tasks:
    """One asyncio task a job, so that each has its own context and can be cancelled alone."""

    def __init__(
        self, slots: Slots, execute: Callable[[Run], Coroutine[Any, Any, None]], context: Context, loop: Loop
    ) -> None:
        self._slots = slots
        self._execute = execute
        self._context = context
        self._loop = loop
        self._waking = False

    def wake(self) -> None:
        if not self._waking:
            self._waking = True
            self._loop.soon(self._start_ready, context=self._context.copy())

    def _start_ready(self) -> None:
        self._waking = False
        execute, loop = self._execute, asyncio.get_running_loop()
        for run in self._slots.take(True, _STARTED_AT_ONCE):  # it asks for another round if any are left
            if sys.version_info >= (3, 12):  # a job that never waits then needs no turn of the loop
                task = asyncio.Task(execute(run), loop=loop, name="treadle-job", eager_start=True)
            else:
                task = loop.create_task(execute(run))
            if not run.returned:
                run.asyncio_task = task
