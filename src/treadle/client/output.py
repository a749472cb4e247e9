"""Reads a job's output, and defines the blocks in which its chunks are stored."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from msgspec import Raw, msgpack

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.reads import read_job
from treadle.client.waiting import Poller
from treadle.codec.values import PLAIN, pack
from treadle.engines.ops import Op, arun, run
from treadle.engines.records import split_line
from treadle.model import limits
from treadle.model.errors import JobNotFound, ResultTimeout
from treadle.model.limits import Duration

_decode_block = msgpack.Decoder(tuple[int, list[Raw]]).decode


def encode_block(attempt: int, chunks: Sequence[bytes]) -> bytes:
    """Join encoded chunks that one attempt has emitted."""
    return pack((attempt, list(map(Raw, chunks))))


class Output:
    """An iterator of a job's chunks, blocking or asyncio. `job.output()` returns one.

    `position` is the number of the chunk that was given last, counted from 1. Pass it as `after=` to go on from there.
    `attempt` is the number of the attempt that emitted that chunk, so it changes where a new attempt began.
    """

    def __init__(
        self, client: Client, key: int, alias: str | None, after: int, timeout: Duration | None
    ) -> None:
        self.position = limits.whole("after", after, 0)
        self.attempt = 0
        self._client = client
        self._key = key
        self._id = id_of(key, alias)
        self._timeout = limits.timeout(timeout)
        self._poller = Poller(client.wait_guards)
        self._codec = PLAIN
        self._is_open = False
        self._unread: deque[tuple[int, Raw]] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._unread and not run(self._wait()):
            raise StopIteration
        return self._take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self._unread and not await arun(self._wait()):
            raise StopAsyncIteration
        return self._take()

    def _take(self) -> Any:
        self.attempt, chunk = self._unread.popleft()
        self.position += 1
        return self._codec.decode(memoryview(chunk))

    def _wait(self) -> Op[bool]:
        """Wait for more chunks. Returns False once the job has ended and all of them have been given."""
        if not self._is_open:
            self._key = yield from self._client.redeem(self._key)
            self._codec = self._client.codec_for_all((yield from self._task()))
            self._is_open = True
        if not (yield from self._poller.until(self._look, self._key, time.monotonic() + self._timeout)):
            raise ResultTimeout(
                f"Job {self._id} has not ended, and has emitted nothing for {self._timeout:g} s."
            )
        if not self._unread:
            yield from self._task()  # A job that was deleted has taken its output with it, which is no normal end.
        return bool(self._unread)

    def _look(self) -> Op[bool]:
        if not (yield from self._read()) and (yield from self._client.engine.ended([self._key])):
            yield from self._read()  # The last chunks may have come between the two calls.
            return True
        return bool(self._unread)

    def _read(self) -> Op[bool]:
        for block in (yield from self._client.engine.output(self._key, self.position)):
            attempt, chunks = _decode_block(block.data)
            wanted = block.position - self.position - len(self._unread)
            self._unread += ((attempt, chunk) for chunk in chunks[-wanted:])
        return bool(self._unread)

    def _task(self) -> Op[str]:
        if (record := (yield from read_job(self._client.engine, self._key))) is None:
            raise JobNotFound(self._id)
        return split_line(record.line)[1]
