"""Holds checked jobs on disk, so that none is enqueued until the whole file has been found sound."""

import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from operator import attrgetter
from typing import Any, Self

from msgspec import msgpack

from treadle.client.client import Client
from treadle.client.inserts import in_chunks
from treadle.engines import ops
from treadle.engines.records import NewJobs
from treadle.tasks.calls import Call
from treadle.tasks.sending import send_jobs

_SIZE_BYTES = 4


class Spool:
    """A temporary file of checked jobs. `fill` writes them to it, and `store` enqueues them.

    Both are generators, which yield the number of jobs so far after each chunk.
    """

    def __init__(self, client: Client) -> None:
        self.jobs = self.stored = 0
        self._client = client

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def fill(self, calls: Iterable[Call[Any]], skip: int = 0) -> Iterator[int]:
        for chunk in in_chunks(map(attrgetter("placement", "body"), islice(calls, skip, None))):
            packed = msgpack.encode(chunk)
            self._file.write(len(packed).to_bytes(_SIZE_BYTES) + packed)
            self.jobs += len(chunk.bodies)
            yield self.jobs
        self._file.seek(0)

    def store(self) -> Iterator[int]:
        with ThreadPoolExecutor(1) as thread:  # so Ctrl-C cannot come between a write and its count
            thread.submit(int).result()  # Start the thread now: one interrupted while starting is not joined.
            while size := int.from_bytes(self._file.read(_SIZE_BYTES)):
                yield thread.submit(self._send, msgpack.decode(self._file.read(size), type=NewJobs)).result()

    def _send(self, chunk: NewJobs) -> int:
        ops.run(send_jobs(self._client, chunk))
        self.stored += len(chunk.bodies)
        return self.stored
