"""A worker that lives as long as a FastAPI or Starlette app."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from starlette.applications import Starlette

from treadle.app import App
from treadle.model import limits
from treadle.model.limits import Duration


def add_worker(
    api: Starlette,
    app: App,
    queues: Iterable[str] | None = None,
    concurrency: int | None = None,
    lease: Duration = 10,
    grace: Duration = 25,
) -> None:
    """Run the app's jobs in each of the server's processes, and async ones on its event loop.

    The worker starts after the API's own lifespan has, and stops before it, so jobs can use what that sets up.
    """
    if not isinstance(api, Starlette):
        raise limits.refuse("api", "a FastAPI or Starlette app", api)
    new_worker = partial(app.worker, limits.queue_names(queues), concurrency, lease, grace)
    own_lifespan = api.router.lifespan_context

    @asynccontextmanager
    async def lifespan(served: Any) -> AsyncIterator[Any]:
        async with own_lifespan(served) as state, new_worker():
            yield state

    api.router.lifespan_context = lifespan
