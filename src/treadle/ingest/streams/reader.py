"""Reads a source into a buffer until it ends: on a thread, or on the event loop if the source is async."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from typing import Any

from treadle.codec.values import Codec
from treadle.engines.ops import Op, arun, run
from treadle.ingest.streams.buffer import Buffer, NewJob
from treadle.ingest.streams.items import Checkpoint
from treadle.ingest.streams.targets import TargetTasks
from treadle.policy.retries import Fail
from treadle.tasks.context import current_job

_TIME_TO_REACH_A_CHECKPOINT = 0.1
_TIME_TO_CLEAN_UP = 0.5


class _StopReading(Exception):
    """Raised to stop reading a source when no more of its items are wanted."""


class Reader:
    """Reads a source once. After it has `ended`, `error` is what the source raised, or None if it returned."""

    def __init__(
        self, buffer: Buffer, targets: TargetTasks, codec: Codec, on_end: Callable[[], None]
    ) -> None:
        self.ended = False
        self.error: BaseException | None = None
        self._buffer = buffer
        self._targets = targets
        self._codec = codec
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def start(self, open_source: Callable[[], Any], *, resumable: bool) -> None:
        context = contextvars.copy_context()
        threading.Thread(
            target=context.run, args=(self._read, open_source, resumable), name="treadle-stream", daemon=True
        ).start()

    async def close(self) -> None:
        """Stop reading.

        A busy source gets a moment to reach a checkpoint, so that no item is read twice. A thread that is blocked
        in its source cannot be stopped, and ends when the source next yields.
        """
        self._buffer.closing = True
        self._buffer.changed.ring()
        deadline = self._loop.time() + _TIME_TO_REACH_A_CHECKPOINT
        while not self.ended and self._loop.time() < deadline:
            await asyncio.sleep(0.002)
        self._closed = True
        self._buffer.changed.ring()
        if self._task and self._task.cancel():
            await asyncio.wait([self._task], timeout=_TIME_TO_CLEAN_UP)

    def _read(self, open_source: Callable[[], Any], resumable: bool) -> None:
        try:
            source = open_source()
            if isinstance(source, AsyncIterable):
                self._loop.call_soon_threadsafe(self._move_to_loop, source)
                return
            if not isinstance(source, Iterable):
                raise Fail(
                    f"A stream must yield its items or return an iterable, not {type(source).__name__}."
                )
            try:
                for item in source:
                    if self._closed and not resumable and type(item) is not Checkpoint:
                        # The source was blocked until after the close, and cannot give this item again.
                        run(self._targets.enqueue(item))
                    if wait := self._accept(item):
                        run(wait)
            finally:
                if close := getattr(source, "close", None):
                    close()
        except BaseException as error:
            self.error = error
        self._end()

    def _move_to_loop(self, source: AsyncIterable[Any]) -> None:
        if not self._closed:
            self._task = self._loop.create_task(self._aread(source))

    async def _aread(self, source: AsyncIterable[Any]) -> None:
        try:
            try:
                async for item in source:
                    if wait := self._accept(item):
                        await arun(wait)
            finally:
                if close := getattr(source, "aclose", None):
                    await close()
        except BaseException as error:
            self.error = error
        self._end()

    def _end(self) -> None:
        # A source that returns after it was told to stop has not reached its end.
        if self.error is None and (self._closed or current_job().cancelled):
            self.error = _StopReading()
        self.ended = True
        with suppress(RuntimeError):  # the loop has closed
            self._on_end()

    def _accept(self, item: Any) -> Op[None] | None:
        """Put an item or a checkpoint in the buffer. Returns an operation to wait for before the next, if any."""
        if self._closed:
            raise _StopReading
        if type(item) is Checkpoint:
            self._buffer.add_checkpoint(self._codec.encode(item.cursor))
            return self._await_commit() if item.wait or self._buffer.closing else None
        jobs = self._targets.jobs_for(item)
        for index, job in enumerate(jobs):
            if not self._buffer.add(job):
                return self._await_room(jobs[index:])
        if self._buffer.closing and self._buffer.overflowing:
            raise _StopReading
        return None

    def _await_commit(self) -> Op[None]:
        while self._buffer.checkpoints_stored < self._buffer.checkpoints:
            if self._buffer.closing:
                raise _StopReading
            yield self._buffer.changed

    def _await_room(self, jobs: list[NewJob]) -> Op[None]:
        for job in jobs:
            while not self._buffer.add(job):
                yield self._buffer.changed
