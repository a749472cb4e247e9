"""What happens to jobs and workers, as server-sent events."""

from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from treadle.model.fleet import EventKind
from treadle.web.routing import Routes
from treadle.web.schemas import EVENT_STREAM, Name
from treadle.web.site import Site
from treadle.web.streaming import EventStream, frame

routes = Routes("Events")


@routes.get("/api/v1/events")
async def stream_events(
    site: Site,
    request: Request,
    kind: list[EventKind] = [],
    task: Name | None = None,
    queue: Name | None = None,
) -> Annotated[Response, EVENT_STREAM]:
    """Stream the events that match from now on, each named by its kind and with JSON as its data."""
    events = site.app.aevents(kind or None, task=task, queue=queue)
    await events.aopen()
    return EventStream(site, request, (frame(event.kind, event) async for event in events), events.aclose)
