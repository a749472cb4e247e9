"""Tasks in the simple interface's shapes."""

from typing import Any, TypedDict, TypeVar

from msgspec import Struct
from starlette.exceptions import HTTPException

from treadle.engines.ops import arun
from treadle.model.errors import JobNotFound
from treadle.web.routing import Routes
from treadle.web.schemas import Count, Limit, Name, Priority
from treadle.web.simple import shapes
from treadle.web.site import Site

T = TypeVar("T")

routes = Routes("Tasks")


class NewTask(Struct):
    """`data`, which cannot be null, is the task's one argument."""

    data: Any = None
    type: Name = "default"
    priority: Priority | None = None
    task_id: Name | None = None
    overwrite: bool = True


class QueuedTask(Struct):
    data: Any = None
    type: Name = "default"
    priority: Priority | None = None
    id: Name | None = None
    overwrite: bool = True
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
async def submit_task(site: Site, body: NewTask) -> Submitted:
    """Submit a task. With `overwrite` false, the id of an unfinished task is a 409."""
    if body.data is None:
        raise HTTPException(400, "Task data is required")
    task = await site.catalog.atask(body.type)
    job = await arun(site.tasks.submit(task, body.data, body.priority, body.task_id, body.overwrite))
    priority = task.priority if body.priority is None else body.priority
    return {"task_id": job.id, "type": body.type, "priority": priority, "success": True}


@routes.post("/queue/tasks")
async def enqueue_task(site: Site, body: QueuedTask) -> Accepted:
    """Submit a task, with its own number of retries."""
    task = await site.catalog.atask(body.type)
    job = await arun(
        site.tasks.submit(task, body.data, body.priority, body.id, body.overwrite, body.max_retries)
    )
    return {"task_id": job.id, "success": True}


@routes.get("/queue/tasks/{id:path}")
async def get_task_status(site: Site, id: Name) -> shapes.Status:
    """Give a task's status and result."""
    return _found(await arun(site.tasks.status(id)))


@routes.delete("/queue/tasks/{id:path}")
async def cancel_task(site: Site, id: Name) -> Accepted:
    """Cancel a task. `success` is false if it had finished."""
    try:
        return {"task_id": id, "success": await arun(site.tasks.cancel(id))}
    except JobNotFound:
        raise HTTPException(404, "Task not found") from None


@routes.get("/tasks")
async def list_tasks(
    site: Site, limit: Limit = 50, offset: Count = 0, sort_by: str = "created_at", sort_order: str = "desc"
) -> shapes.Listing:
    """List tasks by `created_at`, `priority` or `status`."""
    return await arun(site.tasks.listing(limit, offset, sort_by, sort_order))


@routes.get("/tasks/search")
async def search_tasks(
    site: Site,
    status: shapes.TaskStatus | None = None,
    type: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
) -> shapes.Search:
    """List the tasks that match, newest first."""
    return await arun(site.tasks.search(status, type, limit, offset))


@routes.get("/tasks/check-id/{id:path}")
async def check_task_id(site: Site, id: Name) -> shapes.IdStatus:
    """Say whether an id is free: unknown, or that of a finished task."""
    return await arun(site.tasks.id_status(id))


@routes.get("/tasks/{id:path}")
async def get_task_detail(site: Site, id: Name) -> shapes.Detail:
    """Give a task's status, result and data."""
    return _found(await arun(site.tasks.detail(id)))


@routes.get("/queue/size")
async def get_queue_size(site: Site) -> Size:
    """Count the tasks that have not started."""
    return {"size": await arun(site.tasks.size())}


@routes.get("/queue/stats")
async def get_queue_stats(site: Site) -> shapes.QueueStats:
    """Count tasks by status."""
    return await arun(site.tasks.stats())
