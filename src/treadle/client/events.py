"""Listening to what happens to jobs and workers, in any process that uses the store."""

import math
import secrets
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from treadle.client.ids import id_of
from treadle.client.info import moment
from treadle.engines.ops import Op, Sleep, twins
from treadle.engines.records import MICRO, split_line
from treadle.engines.reporting import Feed, Notice
from treadle.model import limits
from treadle.model.errors import StoreError, StoreUnavailable
from treadle.model.fleet import Event, EventKind
from treadle.model.limits import Duration

_LEASE, _RENEW_EVERY = 30, 2
_QUICK, _SLOW = 0.005, 0.1


class Events:
    """An iterator of events for one reader, blocking or asyncio. `app.events()` returns one.

    Use it in `with` or `async with`, or call `close`. A reader that pauses for 30 seconds or falls 8 MiB behind
    gets a `missed` event, and goes on from there.
    """

    def __init__(
        self,
        feed: Feed,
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
        self._feed = feed
        self._name = secrets.token_hex(8)
        self._position: int | None = None
        self._renew_at = 0.0
        self._closed = False
        self._unread: deque[Notice] = deque()

    def _open(self) -> Op[None]:
        """Start to listen, if it has not yet. Everything that happens after this is heard."""
        if not self._closed and (now := time.monotonic()) >= self._renew_at:
            end, was_live = yield from self._feed.listen(self._name, _LEASE * MICRO)
            if not was_live or self._position is None or end < self._position:
                if self._position is not None:
                    self._note_gap()
                self._position = end
            self._renew_at = now + _RENEW_EVERY

    def _close(self) -> Op[None]:
        """Stop listening. An iteration that is waiting ends."""
        self._closed = True
        with suppress(StoreError):  # the lease then runs out by itself
            yield from self._feed.listen(self._name, 0)

    def _get(self, timeout: Duration | None = None) -> Op[Event | None]:
        """The next event, or None after `timeout` or once closed. It waits out an outage of the store."""
        deadline = time.monotonic() + (math.inf if timeout is None else limits.seconds("timeout", timeout))
        pause = _QUICK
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
            pause = min(max(_QUICK, pause * 1.2), _SLOW)
        return None

    def _read(self) -> Op[bool]:
        """Whether there was anything, wanted or not."""
        assert self._position is not None
        start, end, notices = yield from self._feed.read(self._position)
        if start != self._position:
            self._note_gap()
        self._position = end
        self._unread += filter(self._wanted, notices)
        return bool(notices)

    def _wanted(self, notice: Notice) -> bool:
        queue, task = split_line(notice.line)
        return notice.kind in self._kinds and self._task in (None, task) and self._queue in (None, queue)

    def _note_gap(self) -> None:
        self._unread.append(Notice(EventKind.MISSED, time.time_ns() // 1000))

    def _take(self) -> Event:
        notice = self._unread[0]
        queue, task = split_line(notice.line)
        job_id = id_of(notice.key, notice.alias) if notice.line else None
        notice.key, notice.count = notice.key + 1, notice.count - 1
        if not notice.count:
            self._unread.popleft()
        return Event(
            notice.kind,
            moment(notice.time / MICRO),
            job_id,
            task or None,
            queue or None,
            notice.worker,
            notice.attempt,
            notice.error,
            notice.progress,
        )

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
