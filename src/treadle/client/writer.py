"""Lets enqueues share trips to the store.

A call that arrives while a write is in flight goes out with the next one, and returns only when its
own job is stored. A call that finds no write in flight waits for nothing.
"""

import threading
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.client.chunk import Chunk
from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Op, arun, run
from treadle.engines.protocol import Engine, Inbox
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Group, Inserted, Placement
from treadle.model.errors import OutcomeUnknown

if TYPE_CHECKING:
    import asyncio


class _Queued(Struct):
    placement: Placement
    body: bytes
    future: "asyncio.Future[Inserted] | None" = None
    outcome: Inserted | Exception | None = None


class Writer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._inbox = engine if isinstance(engine, Inbox) else None
        reset_in_child(self, Writer._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queued: deque[_Queued] = deque()
        self._queued_on_loop: dict[asyncio.AbstractEventLoop, deque[_Queued]] = {}
        self._flushers: set[asyncio.Task[None]] = set()

    def write(self, placement: Placement, body: bytes) -> Inserted:
        if self._inbox and (key := self._inbox.append(placement, body)):
            return Inserted(key, True)
        if not self._queued and not self._lock.locked():
            with self._lock:
                return run(self._write_one(placement, body))
        self._queued.append(mine := _Queued(placement, body))
        with self._lock:
            while mine.outcome is None:
                run(self._flush(_next_batch(self._queued)))
        if isinstance(mine.outcome, Exception):
            raise mine.outcome
        return mine.outcome

    async def awrite(self, placement: Placement, body: bytes) -> Inserted:
        import asyncio

        if self._inbox and (key := self._inbox.append(placement, body)):
            return Inserted(key, True)
        loop = asyncio.get_running_loop()
        if (queued := self._queued_on_loop.get(loop)) is not None:
            future: asyncio.Future[Inserted] = loop.create_future()
            queued.append(_Queued(placement, body, future))
            return await future
        queued = self._queued_on_loop[loop] = deque()
        try:
            return await arun(self._write_one(placement, body))
        finally:
            if queued:  # on a task of its own, so that no caller's cancellation touches another's write
                self._flushers.add(flusher := loop.create_task(self._flush_until_empty(loop, queued)))
                flusher.add_done_callback(self._flushers.discard)
            else:
                del self._queued_on_loop[loop]

    async def _flush_until_empty(self, loop: "asyncio.AbstractEventLoop", queued: deque[_Queued]) -> None:
        import asyncio

        try:
            while queued:
                await arun(self._flush(_next_batch(queued)))
                await asyncio.sleep(0)  # callers that enqueue again at once join the next trip
        finally:
            del self._queued_on_loop[loop]
            _fail(queued, OutcomeUnknown("The event loop stopped during this enqueue."))

    def _write_one(self, placement: Placement, body: bytes) -> Op[Inserted]:
        if placement.plain:
            return Inserted((yield from self._engine.insert_plain([placement], [body])), True)
        return (yield from self._engine.insert([Group(placement, [body])]))[0]

    def _flush(self, batch: list[_Queued]) -> Op[None]:
        chunk = Chunk([each.placement for each in batch], [each.body for each in batch])
        try:
            keys, created = yield from chunk.store(self._engine)
        except Exception as error:
            _fail(batch, error)
            return
        except BaseException:
            _fail(batch, OutcomeUnknown("The write that carried this job was interrupted."))
            raise
        for each, outcome in zip(batch, map(Inserted, keys, created), strict=True):
            each.outcome = outcome
            if each.future is not None and not each.future.done():
                each.future.set_result(outcome)


def _next_batch(queued: deque[_Queued]) -> list[_Queued]:
    batch = [queued.popleft()]
    size = len(batch[0].body)
    if not batch[0].placement.goes_alone:
        while (
            queued
            and len(batch) < MAX_BATCH_JOBS
            and size < MAX_BATCH_BYTES
            and not queued[0].placement.goes_alone
        ):
            batch.append(queued.popleft())
            size += len(batch[-1].body)
    return batch


def _fail(batch: Iterable[_Queued], error: Exception) -> None:
    for each in batch:
        each.outcome = error
        if each.future is not None and not each.future.done():
            each.future.set_exception(error)
