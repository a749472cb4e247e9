"""Stores single jobs. Concurrent enqueues share a round trip, and each returns only when its own job is stored."""

from collections.abc import Iterator
from typing import TypeAlias

from treadle.client.batching import Batcher
from treadle.client.chunk import Chunk
from treadle.client.inserts import insert, insert_plain
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine, Inbox
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Group, Inserted, Placement

_NewJob: TypeAlias = tuple[Placement, bytes]


class Writer:
    """Stores one job for `enqueue`. An engine with an inbox takes it at once, and otherwise it goes to a batcher."""

    def __init__(self, engine: Engine) -> None:
        self._inbox = engine if isinstance(engine, Inbox) else None
        self._batcher = Batcher(_Inserts(engine))

    def write(self, placement: Placement, body: bytes) -> Inserted:
        if self._inbox and (key := self._inbox.append(placement, body)):
            return Inserted(key, True)
        return self._batcher.call((placement, body))

    async def awrite(self, placement: Placement, body: bytes) -> Inserted:
        if self._inbox and (key := self._inbox.append(placement, body)):
            return Inserted(key, True)
        return await self._batcher.acall((placement, body))


class _Inserts:
    """Inserting jobs, as the `Batchable` operation of a batcher."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def one(self, job: _NewJob) -> Op[Inserted]:
        placement, body = job
        if placement.plain:
            return Inserted((yield from insert_plain(self._engine, [placement], [body])), True)
        return (yield from insert(self._engine, [Group(placement, [body])]))[0]

    def fit(self, jobs: Iterator[_NewJob]) -> int:
        count = size = 0
        for placement, body in jobs:
            if placement.goes_alone:
                return count or 1
            count, size = count + 1, size + len(body)
            if count >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
                break
        return count

    def many(self, jobs: list[_NewJob]) -> Op[list[Inserted]]:
        chunk = Chunk([placement for placement, _ in jobs], [body for _, body in jobs])
        return list(map(Inserted, *(yield from chunk.store(self._engine))))
