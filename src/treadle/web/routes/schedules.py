"""Schedules: listing, adding, pausing, running and removing them."""

from treadle.model.schedules import ScheduleInfo
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Enqueued, Name, NewSchedule
from treadle.web.site import Site

routes = Routes("Schedules")


@routes.get("/api/v1/schedules")
async def list_schedules(site: Site) -> list[ScheduleInfo]:
    """List the schedules, by name."""
    return await site.app.schedules.alist()


@routes.get("/api/v1/schedules/{name}")
async def get_schedule(site: Site, name: Name) -> ScheduleInfo:
    """Show a schedule."""
    return await site.app.schedules.aget(name)


@routes.put("/api/v1/schedules/{name}")
async def add_schedule(site: Site, name: Name, body: NewSchedule) -> ScheduleInfo:
    """Add a schedule, or replace the one of this name."""
    task = (await site.catalog.atask(body.task)).using(queue=body.queue, priority=body.priority)
    timing = {option: getattr(body, option) for option in ("cron", "every", "tz", "overlap", "catch_up")}
    return await site.app.schedules.aadd(name, task.prepare(*body.args, **body.kwargs), **timing)


@routes.post("/api/v1/schedules/{name}/pause")
async def pause_schedule(site: Site, name: Name) -> ScheduleInfo:
    """Stop a schedule from enqueueing jobs."""
    return await site.app.schedules.apause(name)


@routes.post("/api/v1/schedules/{name}/resume")
async def resume_schedule(site: Site, name: Name) -> ScheduleInfo:
    """Let a paused schedule go on from its next tick."""
    return await site.app.schedules.aresume(name)


@routes.post("/api/v1/schedules/{name}/run-now")
async def run_schedule_now(site: Site, name: Name) -> Enqueued:
    """Enqueue an extra run. Where overlap is not allowed, an unfinished run is returned instead."""
    job = await site.app.schedules.arun_now(name)
    return Enqueued(job.id, job.created)


@routes.delete("/api/v1/schedules/{name}")
async def remove_schedule(site: Site, name: Name) -> Changed:
    """Remove a schedule that was added at run time. Its jobs stay."""
    return Changed(int(await site.app.schedules.aremove(name)))
