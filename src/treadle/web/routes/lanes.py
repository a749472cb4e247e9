"""The routes that list and pause lanes, and that override limits."""

from treadle.client.task_limits import Override
from treadle.model.operations import LaneInfo
from treadle.policy import throttling
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Limit, Name, NewOverride, Seconds
from treadle.web.site import Site

routes = Routes("Lanes and limits")


@routes.get("/api/v1/lanes")
async def list_lanes(
    site: Site, limit: Limit = 100, queue: Name | None = None, task: Name | None = None
) -> list[LaneInfo]:
    """List the lanes with the most pending jobs, and then any others that are paused."""
    return await site.app.alanes(limit, queue=queue, task=task)


@routes.get("/api/v1/lanes/{name}")
async def get_lane(site: Site, name: Name) -> LaneInfo:
    """Count a lane's pending jobs. A lane that has never been used is empty."""
    return await site.app.lane(name).ainfo()


@routes.post("/api/v1/lanes/{name}/pause")
async def pause_lane(site: Site, name: Name, duration: Seconds | None = None) -> LaneInfo:
    """Stop workers from starting a lane's jobs, for `duration` seconds or until it is resumed."""
    await site.app.lane(name).apause(duration)
    return await get_lane(site, name)


@routes.post("/api/v1/lanes/{name}/resume")
async def resume_lane(site: Site, name: Name) -> LaneInfo:
    """Let workers start a paused lane's jobs again."""
    await site.app.lane(name).aresume()
    return await get_lane(site, name)


@routes.get("/api/v1/limits")
async def list_overrides(site: Site) -> list[Override]:
    """List the limits that have been set at run time."""
    return await site.app.limits.alist()


@routes.put("/api/v1/limits/{name}")
async def set_override(site: Site, name: Name, body: NewOverride) -> Override:
    """Override the limit of a task, a shared limit, or one lane of either."""
    limit = throttling.Limit(running=body.running, rate=body.rate)
    await site.app.limits.aset(name, limit, lane=body.lane)
    return Override(name, body.lane, limit)


@routes.delete("/api/v1/limits/{name}")
async def clear_override(site: Site, name: Name, lane: Name | None = None) -> Changed:
    """Go back to the limit that the code declares."""
    return Changed(int(await site.app.limits.aclear(name, lane=lane)))
