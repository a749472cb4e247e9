"""The routes for tasks and statistics that decentral-service's clients call, and the site that serves them."""

from typing import Any, TypedDict, TypeVar

from msgspec import Struct
from starlette.exceptions import HTTPException

from treadle.app import App
from treadle.compat import shapes
from treadle.compat.adapter import TaskAdapter
from treadle.compat.routes import dataminer
from treadle.engines.ops import arun
from treadle.web.access import Access
from treadle.web.routing import Routes
from treadle.web.schemas import Count, Limit, Name, Priority
from treadle.web.site import Site

T = TypeVar("T")

routes, system_routes = Routes("Tasks"), Routes("System")


class FullSite(Site):
    """A site that serves the compatibility routes too. A Service passes its own `adapter`."""

    extra_routes = (routes, system_routes, dataminer.routes)

    def __init__(self, app: App, access: Access, adapter: TaskAdapter | None = None) -> None:
        super().__init__(app, access)
        self.tasks = adapter or TaskAdapter(app)


class _TaskFields(Struct):
    data: Any = None
    type: Name = "default"
    priority: Priority | None = None
    overwrite: bool = True


class NewTask(_TaskFields):
    """A task to submit. `data` is its one argument, and cannot be null."""

    task_id: Name | None = None


class QueuedTask(_TaskFields):
    """A task to submit, which may have its own number of retries."""

    id: Name | None = None
    max_retries: Count | None = None


class Accepted(TypedDict):
    task_id: str
    success: bool


class Submitted(Accepted):
    type: str
    priority: int


class Size(TypedDict):
    size: int


def _found(task: T | None) -> T:
    if task is None:
        raise HTTPException(404, "Task not found")
    return task


@routes.post("/tasks")
async def submit_task(site: FullSite, body: NewTask) -> Submitted:
    """Submit a task. With `overwrite` false, the id of an unfinished task is a 409."""
    if body.data is None:
        raise HTTPException(400, "Task data is required")
    task = await site.catalog.atask(body.type)
    job = await arun(site.tasks.submit(task, body.data, body.priority, body.task_id, body.overwrite))
    priority = task.priority if body.priority is None else body.priority
    return {"task_id": job.id, "type": body.type, "priority": priority, "success": True}


@routes.post("/queue/tasks")
async def enqueue_task(site: FullSite, body: QueuedTask) -> Accepted:
    """Submit a task, with its own number of retries."""
    task = await site.catalog.atask(body.type)
    submit = site.tasks.submit(task, body.data, body.priority, body.id, body.overwrite, body.max_retries)
    job = await arun(submit)
    return {"task_id": job.id, "success": True}


@routes.get("/queue/tasks/{id:path}")
async def get_task_status(site: FullSite, id: Name) -> shapes.Status:
    """Give a task's status and result."""
    return _found(await arun(site.tasks.status(id)))


@routes.delete("/queue/tasks/{id:path}")
async def cancel_task(site: FullSite, id: Name) -> Accepted:
    """Cancel a task. `success` is false if it had finished."""
    return {"task_id": id, "success": _found(await arun(site.tasks.cancel(id)))}


@routes.get("/tasks")
async def list_tasks(
    site: FullSite,
    limit: Limit = 50,
    offset: Count = 0,
    sort_by: str = "created_at",
    sort_order: str = "desc",
) -> shapes.Listing:
    """List tasks by `created_at`, `priority` or `status`."""
    return await arun(site.tasks.listing(limit, offset, sort_by, sort_order))


@routes.get("/tasks/search")
async def search_tasks(
    site: FullSite,
    status: shapes.TaskStatus | None = None,
    type: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
) -> shapes.Search:
    """List the tasks that match, newest first."""
    return await arun(site.tasks.search(status, type, limit, offset))


@routes.get("/tasks/check-id/{id:path}")
async def check_task_id(site: FullSite, id: Name) -> shapes.IdStatus:
    """Say whether an id is free, which it is if it is unknown or its task has finished."""
    return await arun(site.tasks.id_status(id))


@routes.get("/tasks/{id:path}")
async def get_task_detail(site: FullSite, id: Name) -> shapes.Detail:
    """Give a task's status, result and data."""
    return _found(await arun(site.tasks.detail(id)))


@routes.get("/queue/size")
async def get_queue_size(site: FullSite) -> Size:
    """Count the tasks that have not started."""
    return {"size": await arun(site.tasks.size())}


@routes.get("/queue/stats")
async def get_queue_stats(site: FullSite) -> shapes.QueueStats:
    """Count tasks by status."""
    return await arun(site.tasks.queue_stats())


@system_routes.get("/stats")
async def get_stats(site: FullSite) -> shapes.ServiceStats:
    """Describe the workers, the queue and the store."""
    return await arun(site.tasks.service_stats())


@system_routes.get("/workers/stats")
async def get_pool_stats(site: FullSite) -> shapes.PoolStats:
    """Describe the workers."""
    return await arun(site.tasks.pool_stats())


@system_routes.get("/workers/{number}/stats")
async def get_worker_stats(site: FullSite, number: Count) -> shapes.WorkerStats:
    """Describe one worker, counting from 0."""
    for worker in (await arun(site.tasks.pool_stats()))["workers"]:
        if str(worker["worker_id"]) == str(number):
            return worker
    raise HTTPException(404, "Worker not found")
