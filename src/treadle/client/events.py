"""Publishes and reads the events of jobs and workers, across all processes that use the store."""

import math
import secrets
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from msgspec import json

from treadle.client.ids import id_of
from treadle.client.info import moment
from treadle.engines.ops import Op, Sleep, twins
from treadle.engines.primitives import EVENTS, Chunk, Logs, StoredEvent, WriteId
from treadle.engines.records import MICRO, split_line
from treadle.model import limits
from treadle.model.errors import StoreError, StoreUnavailable
from treadle.model.fleet import Event, EventKind
from treadle.model.limits import Duration

_LEASE, _RENEW_EVERY = 30, 2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
_decode = json.Decoder(list[StoredEvent]).decode


def publish(logs: Logs, write_id: WriteId, events: Sequence[StoredEvent]) -> Op[None]:
    """Append events for whoever listens. The store discards them if nobody does."""
    return logs.append(write_id, [Chunk(EVENTS, json.encode(events)[1:-1].decode(), 0)])


class Events:
    """An iterator of events for one reader, blocking or asyncio. `app.events()` returns one.

    Use it in `with` or `async with`, or call `close`. A reader that pauses for 30 seconds or falls 8 MiB behind
    gets a `missed` event, and goes on from there.
    """

    def __init__(
        self,
        logs: Logs,
        kinds: str | Iterable[str] | None,
        task: str | None,
        queue: str | None,
        timeout: Duration | None,
    ) -> None:
        names = EventKind if kinds is None else [kinds] if isinstance(kinds, str) else kinds
        self._kinds = {limits.one_of("An event's kind", name, list(EventKind)) for name in names}
        self._task = None if task is None else limits.name("task", task)
        self._queue = None if queue is None else limits.name("queue", queue)
        self._timeout = None if timeout is None else limits.seconds("timeout", timeout)
        self._logs = logs
        self._name = secrets.token_hex(8)
        self._position: int | None = None
        self._renew_at = 0.0
        self._closed = False
        self._unread: deque[StoredEvent] = deque()

    def _open(self) -> Op[None]:
        """Start listening, so that every later event is delivered. Calling it again is harmless."""
        if not self._closed and (now := time.monotonic()) >= self._renew_at:
            end, was_live = yield from self._logs.listen(self._name, _LEASE * MICRO)
            if not was_live or self._position is None or end < self._position:
                if self._position is not None:
                    self._note_gap()
                self._position = end
            self._renew_at = now + _RENEW_EVERY

    def _close(self) -> Op[None]:
        """Stop listening. An iteration that is waiting ends."""
        self._closed = True
        with suppress(StoreError):  # The lease then runs out by itself.
            yield from self._logs.listen(self._name, 0)

    def _get(self, timeout: Duration | None = None) -> Op[Event | None]:
        """Return the next event, or None after `timeout` or once closed. It keeps waiting while the store is down."""
        deadline = time.monotonic() + (math.inf if timeout is None else limits.seconds("timeout", timeout))
        pause = _SHORTEST_PAUSE
        while not self._closed:
            try:
                yield from self._open()
                if not self._unread and (yield from self._read()):
                    pause = 0
            except StoreUnavailable:
                if self._position is None:
                    raise
                self._renew_at = 0
            if self._unread:
                return self._take()
            if (left := deadline - time.monotonic()) <= 0:
                break
            yield Sleep(min(pause, left))
            pause = min(max(_SHORTEST_PAUSE, pause * 1.2), _LONGEST_PAUSE)
        return None

    def _read(self) -> Op[bool]:
        """Read the next page of events and keep the wanted ones. Returns False if the page was empty."""
        assert self._position is not None
        _, chunks = yield from self._logs.read({EVENTS: self._position})
        for chunk in chunks:
            if chunk.position - len(text := chunk.text.encode()) != self._position:
                self._note_gap()
            self._position = chunk.position
            self._unread += filter(self._wanted, _decode(b"[%s]" % text))
        return bool(chunks)

    def _wanted(self, stored: StoredEvent) -> bool:
        queue, task = split_line(stored.line)
        return stored.kind in self._kinds and self._task in (None, task) and self._queue in (None, queue)

    def _note_gap(self) -> None:
        """Queue a `missed` event, which tells the reader that some events were lost."""
        self._unread.append(StoredEvent(EventKind.MISSED, time.time_ns() // 1000))

    def _take(self) -> Event:
        """Remove and return the next event. One stored event may stand for several jobs."""
        stored = self._unread[0]
        queue, task = split_line(stored.line)
        job_id = id_of(stored.key, stored.alias) if stored.line else None
        stored.key, stored.count = stored.key + 1, stored.count - 1
        if not stored.count:
            self._unread.popleft()
        details = (stored.worker, stored.attempt, stored.error, stored.progress)
        return Event(stored.kind, moment(stored.time / MICRO), job_id, task or None, queue or None, *details)

    open, aopen = twins(_open)
    close, aclose = twins(_close)
    get, aget = twins(_get)

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self.aopen()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if event := self.get(self._timeout):
            return event
        self.close()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if event := await self.aget(self._timeout):
            return event
        await self.aclose()
        raise StopAsyncIteration
