"""The routes that count, pause, resume and purge queues."""

from typing import Annotated

from starlette.responses import Response

from treadle.model.jobs import UNSTARTED, QueueInfo, State
from treadle.web.replies import changed_unless
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Name
from treadle.web.site import Site

routes = Routes("Queues")


@routes.get("/api/v1/queues")
async def list_queues(site: Site) -> list[QueueInfo]:
    """List the queues that have jobs or are paused."""
    return await site.app.aqueues()


@routes.get("/api/v1/queues/{name}")
async def get_queue(site: Site, name: Name) -> QueueInfo:
    """Count a queue's jobs. A queue that has never been used is empty."""
    return await site.app.queue(name).ainfo()


@routes.post("/api/v1/queues/{name}/pause")
async def pause_queue(site: Site, name: Name) -> QueueInfo:
    """Stop workers from starting a queue's jobs."""
    await site.app.queue(name).apause()
    return await get_queue(site, name)


@routes.post("/api/v1/queues/{name}/resume")
async def resume_queue(site: Site, name: Name) -> QueueInfo:
    """Let workers start a paused queue's jobs again."""
    await site.app.queue(name).aresume()
    return await get_queue(site, name)


@routes.post("/api/v1/queues/{name}/purge")
async def purge_queue(site: Site, name: Name, state: list[State] = []) -> Annotated[Response, Changed]:
    """Delete a queue's scheduled, waiting and pending jobs, or those in `state`."""
    deleted = await site.app.queue(name).apurge(state or UNSTARTED)
    return changed_unless(
        deleted, f"The queue has no jobs to delete that are {' or '.join(state or UNSTARTED)}."
    )
