"""Stores single jobs. Concurrent enqueues share a round trip, and each returns only when its own job is stored."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from treadle.client.batching import Batcher
from treadle.client.inserts import insert, insert_one, together
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Placement

_NewJob: TypeAlias = tuple[Placement, bytes]
_KeepOrder: TypeAlias = Callable[[list[Placement]], Op[None]]  # `Client.keep_lanes_in_order`
_Stored: TypeAlias = tuple[int, bool]  # A job's key, and whether the job is new.


class Writer:
    """Stores one job for `enqueue`, through a batcher unless the engine can take the job without waiting."""

    def __init__(self, engine: Engine, keep_order: _KeepOrder) -> None:
        self._enqueue_now = engine.enqueue_now
        self._batcher = Batcher(_Inserts(engine, keep_order))

    def write(self, placement: Placement, body: bytes) -> _Stored:
        if self._enqueue_now and (key := self._enqueue_now(placement, body)):
            return key, True
        return self._batcher.call((placement, body))

    async def awrite(self, placement: Placement, body: bytes) -> _Stored:
        if self._enqueue_now and (key := self._enqueue_now(placement, body)):
            return key, True
        return await self._batcher.acall((placement, body))


class _Inserts:
    """Inserting jobs, as the `Batchable` operation of a batcher."""

    def __init__(self, engine: Engine, keep_order: _KeepOrder) -> None:
        self._engine = engine
        self._keep_order = keep_order

    def one(self, job: _NewJob) -> Op[_Stored]:
        return self._one_in_lane(job) if job[0].lane else insert_one(self._engine, *job)

    def _one_in_lane(self, job: _NewJob) -> Op[_Stored]:
        return (yield from self.many([job]))[0]

    def fit(self, jobs: Iterator[_NewJob]) -> int:
        count = work = size = 0
        for placement, body in jobs:
            if placement.goes_alone:
                return count or 1
            count, work, size = count + 1, work + placement.work, size + len(body)
            if work >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
                break
        return count

    def many(self, jobs: list[_NewJob]) -> Op[list[_Stored]]:
        new = together(jobs)
        yield from self._keep_order(new.placements)
        inserted = yield from insert(self._engine, new)
        return list(zip(inserted.keys, inserted.new, strict=True))
