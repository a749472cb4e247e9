"""What a job emits, as server-sent events."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from starlette.requests import Request
from starlette.responses import Response

from treadle.client.job import Job
from treadle.engines.ops import arun
from treadle.model import errors, limits
from treadle.web.routing import Routes
from treadle.web.schemas import EVENT_STREAM, Chunk, Count, Name, OutputEnd, Seconds
from treadle.web.site import Site
from treadle.web.streaming import EventStream, frame

routes = Routes("Jobs")


@routes.get("/api/v1/jobs/{id}/output")
async def stream_output(
    site: Site, request: Request, id: Name, after: Count = 0, timeout: Seconds | None = None
) -> Annotated[Response, EVENT_STREAM]:
    """Stream a job's output as `chunk` events, whose ids are their positions, and then one `end` event.

    The Last-Event-ID header takes the place of `after`. If the job is silent for `timeout`, the stream closes with
    no `end` event.
    """
    if last_id := request.headers.get("last-event-id"):
        if not re.fullmatch(r"[0-9]{1,9}", last_id):
            raise limits.refuse("Last-Event-ID", "the id of a chunk", last_id)
        after = int(last_id)
    return EventStream(site, request, _frames(await site.app.ajob(id), after, timeout))


async def _frames(job: Job[Any], after: int, timeout: float | None) -> AsyncIterator[bytes]:
    """Yield the events of a job's output. The `end` event is left out where the caller should connect again."""
    output, problem = job.aoutput(after, timeout), None
    with suppress(errors.ResultTimeout, errors.StoreUnavailable):
        try:
            async for value in output:
                yield frame("chunk", Chunk(output.attempt, value), output.position)
        except (errors.JobNotFound, errors.UnreadableValue) as error:
            problem = str(error)
        state = (await arun(job.client.states([job.key]))).get(job.key)
        if problem or not state or state.finished:  # Otherwise the job has just been retried.
            yield frame("end", OutputEnd(state, problem))
