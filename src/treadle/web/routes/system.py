"""Health, and statistics in the simple interface's shapes."""

import asyncio
import time
from typing import Annotated, Literal, TypedDict

from starlette.exceptions import HTTPException
from starlette.responses import Response

from treadle.engines.ops import arun
from treadle.model.errors import StoreError
from treadle.web.replies import json_response
from treadle.web.routing import Routes
from treadle.web.schemas import Count
from treadle.web.simple import shapes
from treadle.web.site import Site

routes = Routes("System")

_TIME_FOR_THE_STORE = 2


class Health(TypedDict):
    status: Literal["healthy", "unhealthy"]
    timestamp: float


@routes.get("/health")
async def health(site: Site) -> Annotated[Response, Health, 503]:
    """Say whether the store answers and this process's workers are well. It needs no token."""
    try:
        async with asyncio.timeout(_TIME_FOR_THE_STORE):
            await arun(site.app.client.engine.find("health", None))
        well = not site.problems()
    except (StoreError, TimeoutError):
        well = False
    answer = Health(status="healthy" if well else "unhealthy", timestamp=time.time())
    return json_response(answer, 200 if well else 503)


@routes.get("/stats")
async def get_stats(site: Site) -> shapes.ServiceStats:
    """Describe the workers, the queue and the store."""
    return await arun(site.tasks.service_stats())


@routes.get("/workers/stats")
async def get_pool_stats(site: Site) -> shapes.PoolStats:
    """Describe the workers."""
    return await arun(site.tasks.pool())


@routes.get("/workers/{number}/stats")
async def get_worker_stats(site: Site, number: Count) -> shapes.WorkerStats:
    """Describe one worker, counting from 0."""
    for worker in (await arun(site.tasks.pool()))["workers"]:
        if str(worker["worker_id"]) == str(number):
            return worker
    raise HTTPException(404, "Worker not found")
