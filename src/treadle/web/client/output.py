"""A job's output, over HTTP."""

import time
from typing import Any, Self

from treadle.engines.ops import Op, Sleep, arun, run
from treadle.model import errors, limits
from treadle.model.limits import Duration
from treadle.web.client.connection import Connection, EventReader, parse_answer
from treadle.web.schemas import Chunk, OutputEnd

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class RemoteOutput:
    """An iterator of a job's chunks over HTTP, blocking or asyncio. `job.output()` returns one.

    `position` is the number of the chunk that was given last, and `attempt` that of the attempt which emitted it.
    If the connection drops, the iterator connects again and goes on from `position`. Once the server has answered,
    an outage is an error only if it outlasts the timeout.
    """

    def __init__(
        self, connection: Connection, job_id: str, path: str, after: int, timeout: Duration | None
    ) -> None:
        self.position = limits.whole("after", after, 0)
        self.attempt = 0
        self._connection = connection
        self._id, self._path = job_id, path
        self._timeout = limits.timeout(timeout)
        self._reader: EventReader | None = None
        self._has_answered = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if chunk := run(self._next()):
            return chunk.value
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if chunk := await arun(self._next()):
            return chunk.value
        raise StopAsyncIteration

    def _next(self) -> Op[Chunk | None]:
        """Wait for the next chunk. Returns None once the job has ended and all of them have been given."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while True:
            # A stream from an earlier call may have timed out long ago, which says nothing of the job now.
            is_new = self._reader is None
            try:
                if event := (yield from self._read_event(deadline)):
                    return self._accept(event)
            except errors.StoreUnavailable:
                if not self._has_answered or (is_new and time.monotonic() >= deadline):
                    raise
            else:
                if is_new and time.monotonic() >= deadline:
                    raise errors.ResultTimeout(
                        f"Job {self._id} has not ended, and has emitted nothing for {self._timeout:g} s."
                    )
            if is_new:
                yield Sleep(max(0, min(pause, deadline - time.monotonic())))
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _read_event(self, deadline: float) -> Op[dict[str, str] | None]:
        """Return the fields of the next event, or None if the stream has closed. It connects if need be."""
        reader, self._reader = self._reader or self._connect(deadline), None
        while (fields := (yield from reader.read())) is not None:
            self._has_answered = True
            if fields.get("event") in ("chunk", "end"):
                self._reader = reader  # A reader that has closed, failed or been interrupted is not kept.
                return fields
        return None

    def _connect(self, deadline: float) -> EventReader:
        left = min(max(0, deadline - time.monotonic()), limits.MAX_SECONDS)
        return self._connection.stream(self._path, after=self.position, timeout=left)

    def _accept(self, event: dict[str, str]) -> Chunk | None:
        if event["event"] == "chunk":
            chunk = parse_answer(event["data"], Chunk)
            self.position, self.attempt = int(event["id"]), chunk.attempt
            return chunk
        self._reader = None
        if (end := parse_answer(event["data"], OutputEnd)).error:
            raise errors.UnreadableValue(end.error) if end.state else errors.JobNotFound(self._id)
        return None
