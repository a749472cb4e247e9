"""Priority queues of strings."""

from typing import Annotated

from msgspec import Meta

from treadle.client.client import Order
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Count, Enqueued, Feed, Item, Limit, Name, Pop, Push, Size
from treadle.web.site import Site

routes = Routes("Priority queues")

Bound = Annotated[float, Meta(description="Inclusive.")]


@routes.get("/api/v1/priority-queues")
async def list_priority_queues(site: Site) -> list[str]:
    """Name the priority queues that have items."""
    return await site.app.apriority_queues()


@routes.post("/api/v1/priority-queues/{name}/push")
async def push_items(site: Site, name: Name, body: Push) -> Changed:
    """Add items, and say how many were new. An item that is already there keeps its priority."""
    return Changed(await site.app.priority_queue(name).apush_many(body.items, body.priority))


@routes.post("/api/v1/priority-queues/{name}/pop")
async def pop_items(site: Site, name: Name, body: Pop) -> list[str]:
    """Remove items for good, and give them."""
    return await site.app.priority_queue(name).apop(body.count, body.order)


@routes.post("/api/v1/priority-queues/{name}/feed")
async def feed_items(site: Site, name: Name, body: Feed) -> list[Enqueued]:
    """Turn items into jobs of a task, each exactly once."""
    task = await site.catalog.atask(body.task)
    jobs = await site.app.priority_queue(name).afeed(task, body.count, body.order)
    return [Enqueued(job.id, job.created) for job in jobs]


@routes.get("/api/v1/priority-queues/{name}/peek")
async def peek_items(
    site: Site, name: Name, count: Limit = 1, order: Order = "desc", offset: Count = 0
) -> list[str]:
    """Give the items that a pop would take, without removing them."""
    return await site.app.priority_queue(name).apeek(count, order, offset)


@routes.get("/api/v1/priority-queues/{name}/items")
async def list_items(
    site: Site, name: Name, count: Limit = 1, order: Order = "desc", offset: Count = 0
) -> list[Item]:
    """Give the items that a pop would take, with their priorities, without removing them."""
    return [Item(*each) for each in await site.app.priority_queue(name).aitems(count, order, offset)]


@routes.get("/api/v1/priority-queues/{name}/count")
async def count_items(
    site: Site, name: Name, min_priority: Bound | None = None, max_priority: Bound | None = None
) -> Size:
    """Count the items, or those within the bounds."""
    return Size(await site.app.priority_queue(name).acount(min_priority, max_priority))
