"""Responses that stream server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.requests import Request
from starlette.responses import ContentStream, StreamingResponse
from starlette.types import Receive, Scope, Send

from treadle.web.replies import to_json
from treadle.web.schemas import EVENT_STREAM, KEEP_ALIVE
from treadle.web.site import Site

_WAIT_SLICE = 0.25  # how soon a stream notices that the server is stopping
_SENT_AT_ONCE = 500


def frame(kind: str, data: object, id: int | None = None) -> bytes:
    """Encode one event, with JSON as its data."""
    head = b"" if id is None else b"id: %d\n" % id
    return b"%sevent: %s\ndata: %s\n\n" % (head, kind.encode(), to_json(data))


class EventStream(StreamingResponse):
    """A response that sends `frames` until they end, the server stops, or the caller leaves or logs out.

    `close` is awaited however the response ends.
    """

    def __init__(
        self,
        site: Site,
        request: Request,
        frames: AsyncIterator[bytes],
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        # An answer to HEAD would hold the connection for ever, and send nothing.
        chunks: ContentStream = [] if request.method == "HEAD" else self._chunks(site, request)
        super().__init__(chunks, headers={"x-accel-buffering": "no"}, media_type=EVENT_STREAM)
        self._frames, self._close = frames, close
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue(_SENT_AT_ONCE)
        self._has_news = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The frames are read by a task of their own, so that a keep-alive does not interrupt the wait for one.
        self._reader = asyncio.create_task(self._read())
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._reader.cancel()
            if self._close:
                await asyncio.shield(self._close())

    async def _read(self) -> None:
        try:
            async for each in self._frames:
                await self._unsent.put(each)
                self._has_news.set()
        finally:
            self._has_news.set()

    async def _chunks(self, site: Site, request: Request) -> AsyncIterator[bytes]:
        """Yield the frames, several at once where they are ready.

        A comment is sent first and at regular intervals, so that proxies and callers see that the stream is alive.
        """
        next_comment = 0.0
        while not site.closing:
            if time.monotonic() > next_comment:
                next_comment = time.monotonic() + KEEP_ALIVE
                yield b": listening\n\n"
            if ready := [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]:
                if await site.access.has_logged_out(request.scope):
                    return
                yield b"".join(ready)
            elif self._reader.done():
                self._reader.result()  # This raises whatever the frames have raised.
                return
            else:
                await self._wait_for_news()

    async def _wait_for_news(self) -> None:
        self._has_news.clear()
        timer = asyncio.get_running_loop().call_later(_WAIT_SLICE, self._has_news.set)
        try:
            await self._has_news.wait()
        finally:
            timer.cancel()
