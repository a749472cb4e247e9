"""The routes that count, await, cancel, retry and follow the jobs that have one tag."""

from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from treadle.model.jobs import State
from treadle.web.replies import changed_unless, json_response
from treadle.web.routes.jobs import prepare, wait_in_slices
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Enqueued, Name, NewJob, Wait
from treadle.web.site import Site

routes = Routes("Tags")


@routes.get("/api/v1/tags/{name}/counts")
async def count_tag(site: Site, name: Name) -> dict[State, int]:
    """Count a tag's jobs by state. A tag that has never been used has none."""
    return await site.app.tag(name).acounts()


@routes.get("/api/v1/tags/{name}/wait")
async def wait_for_tag(
    site: Site, request: Request, name: Name, timeout: Wait = 0
) -> Annotated[Response, dict[State, int], 202]:
    """Wait up to `timeout` seconds until no job with a tag is unfinished. The status is 202 if any still is."""
    tag = site.app.tag(name)

    async def final_counts(seconds: float) -> Response:
        return json_response(await tag.await_(seconds))

    if answer := await wait_in_slices(site, request, timeout, final_counts):
        return answer
    return json_response(await tag.acounts(), 202)


@routes.post("/api/v1/tags/{name}/cancel")
async def cancel_tag(site: Site, name: Name) -> Annotated[Response, Changed]:
    """Cancel every unfinished job with a tag, and those that they enqueue meanwhile."""
    return changed_unless(await site.app.tag(name).acancel(), "The tag has no unfinished jobs.")


@routes.post("/api/v1/tags/{name}/retry-failed")
async def retry_tag(site: Site, name: Name) -> Annotated[Response, Changed]:
    """Retry every failed job with a tag."""
    return changed_unless(await site.app.tag(name).aretry_failed(), "The tag has no failed jobs to retry.")


@routes.post("/api/v1/tags/{name}/then")
async def follow_tag(site: Site, name: Name, body: NewJob) -> Enqueued:
    """Enqueue a job that starts once no job with a tag is unfinished."""
    job = await site.app.tag(name).athen(await prepare(site, body))
    return Enqueued(job.id, job.created)
