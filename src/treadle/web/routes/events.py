"""What happens to jobs and workers, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from treadle.client.events import Events
from treadle.model.fleet import EventKind
from treadle.web.replies import to_json
from treadle.web.routing import Routes
from treadle.web.schemas import Name
from treadle.web.site import Site

routes = Routes("Events")

_WAIT_SLICE = 0.25  # how soon a stream notices that the server is stopping
_KEEP_ALIVE = 10
_SENT_AT_ONCE = 500


class _EventStream(StreamingResponse):
    """A response that streams events, and closes its listener however the response ends."""

    def __init__(self, site: Site, request: Request, events: Events) -> None:
        super().__init__(
            self._chunks(site, request), headers={"x-accel-buffering": "no"}, media_type="text/event-stream"
        )
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await asyncio.shield(self._events.aclose())

    async def _chunks(self, site: Site, request: Request) -> AsyncIterator[bytes]:
        """Yield the events as frames, until the server stops or the caller logs out.

        A comment is sent first and at regular intervals, so that proxies and callers see that the stream is alive.
        """
        next_comment = 0.0
        while not site.closing:
            if time.monotonic() > next_comment:
                next_comment = time.monotonic() + _KEEP_ALIVE
                yield b": listening\n\n"
            frames: list[bytes] = []
            while len(frames) < _SENT_AT_ONCE and (
                event := await self._events.aget(0 if frames else _WAIT_SLICE)
            ):
                frames.append(b"event: %s\ndata: %s\n\n" % (event.kind.encode(), to_json(event)))
            if frames:
                if await site.access.has_logged_out(request.scope):
                    return
                yield b"".join(frames)


@routes.get("/api/v1/events")
async def stream_events(
    site: Site,
    request: Request,
    kind: list[EventKind] = [],
    task: Name | None = None,
    queue: Name | None = None,
) -> Annotated[Response, "text/event-stream"]:
    """Stream the events that match from now on, each named by its kind and with JSON as its data."""
    if request.method == "HEAD":  # a stream would hold the connection for ever, and send nothing
        return StreamingResponse([], media_type="text/event-stream")
    events = site.app.aevents(kind or None, task=task, queue=queue)
    await events.aopen()
    return _EventStream(site, request, events)
