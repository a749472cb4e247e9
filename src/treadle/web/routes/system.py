"""The health check, for load balancers and orchestrators."""

import asyncio
import time
from typing import Annotated, Literal, TypedDict

from starlette.responses import Response

from treadle.engines.ops import arun
from treadle.model.errors import StoreError
from treadle.web.replies import json_response
from treadle.web.routing import Routes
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
