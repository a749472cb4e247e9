"""Watching the fleet and commanding it."""

from msgspec.structs import asdict

from treadle.model.fleet import LogLine, WorkerInfo
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Commanded, Name, Scale
from treadle.web.site import Site

routes = Routes("Workers")


@routes.get("/api/v1/fleet")
async def describe_fleet(site: Site) -> list[WorkerInfo]:
    """List the workers that are live, registered or just dead, each with its processes."""
    return await site.app.aworkers()


@routes.get("/api/v1/workers/{id}")
async def get_worker(site: Site, id: Name) -> WorkerInfo:
    """Show a worker and each of its processes."""
    return await site.app.fleet.aworker(id)


@routes.delete("/api/v1/workers/{id}")
async def unregister_worker(site: Site, id: Name) -> Changed:
    """Forget a stopped or dead worker."""
    await site.app.fleet.aunregister(id)
    return Changed(1)


@routes.get("/api/v1/workers/{id}/logs")
async def get_worker_logs(site: Site, id: Name) -> list[LogLine]:
    """Give what a worker and its jobs last logged."""
    return await site.app.fleet.alogs(id)


@routes.post("/api/v1/workers/{id}/stop")
async def stop_worker(site: Site, id: Name) -> Commanded:
    """Stop a worker. Running jobs get their grace period."""
    return Commanded(await site.app.fleet.astop(id))


@routes.post("/api/v1/workers/{id}/restart")
async def restart_worker(site: Site, id: Name, no_wait: bool = False) -> Commanded:
    """Replace a worker's processes with new ones. It answers when they are ready, or with 409 if they fail."""
    return Commanded(await site.app.fleet.arestart(id, wait=not no_wait))


@routes.post("/api/v1/workers/{id}/scale")
async def scale_worker(site: Site, id: Name, body: Scale) -> Commanded:
    """Set a worker's number of processes, the jobs that each runs at once, or both."""
    return Commanded(await site.app.fleet.ascale(id, **asdict(body)))


@routes.post("/api/v1/groups/{name}/stop")
async def stop_group(site: Site, name: Name) -> Commanded:
    """Stop every worker of a group."""
    return Commanded(await site.app.fleet.astop(group=name))


@routes.post("/api/v1/groups/{name}/restart")
async def restart_group(site: Site, name: Name, no_wait: bool = False) -> Commanded:
    """Restart every worker of a group. It answers when all have finished, with 409 if any has failed."""
    return Commanded(await site.app.fleet.arestart(group=name, wait=not no_wait))


@routes.post("/api/v1/groups/{name}/scale")
async def scale_group(site: Site, name: Name, body: Scale) -> Commanded:
    """Scale every worker of a group."""
    return Commanded(await site.app.fleet.ascale(group=name, **asdict(body)))
