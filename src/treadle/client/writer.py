"""Stores single jobs. Concurrent enqueues share a round trip, and each returns only when its own job is stored."""

from collections.abc import Iterator
from typing import TypeAlias

from treadle.client.batching import Batcher
from treadle.client.inserts import insert, insert_one, together
from treadle.client.lane_order import LaneOrder
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Placement

_NewJob: TypeAlias = tuple[Placement, bytes]
_Stored: TypeAlias = tuple[int, bool]  # A job's key, and whether the job is new.


class Writer:
    """Stores one job for `enqueue`, through a batcher unless the engine can take the job without waiting."""

    def __init__(self, engine: Engine, order: LaneOrder) -> None:
        self._enqueue_now = engine.enqueue_now
        self._order = order
        self._batcher = Batcher(_Inserts(engine))
        # These may have to wait for the outbox, which must not hold up the others.
        self._ordered = Batcher(_OrderedInserts(engine, order))

    def write(self, placement: Placement, body: bytes) -> _Stored:
        if placement.lane and self._order.concerns(placement):
            return self._ordered.call((placement, body))
        if self._enqueue_now and (key := self._enqueue_now(placement, body)):
            return key, True
        return self._batcher.call((placement, body))

    async def awrite(self, placement: Placement, body: bytes) -> _Stored:
        if placement.lane and self._order.concerns(placement):
            return await self._ordered.acall((placement, body))
        if self._enqueue_now and (key := self._enqueue_now(placement, body)):
            return key, True
        return await self._batcher.acall((placement, body))


class _Inserts:
    """Inserting jobs, as the `Batchable` operation of a batcher."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def one(self, job: _NewJob) -> Op[_Stored]:
        return insert_one(self._engine, *job)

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
        inserted = yield from insert(self._engine, together(jobs))
        return list(zip(inserted.keys, inserted.new, strict=True))


class _OrderedInserts(_Inserts):
    """Inserting jobs that must come after those in the outbox."""

    def __init__(self, engine: Engine, order: LaneOrder) -> None:
        super().__init__(engine)
        self._order = order

    def one(self, job: _NewJob) -> Op[_Stored]:
        return (yield from self.many([job]))[0]

    def many(self, jobs: list[_NewJob]) -> Op[list[_Stored]]:
        yield from self._order.keep(placement for placement, _ in jobs)
        return (yield from super().many(jobs))
