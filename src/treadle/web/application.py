"""Puts the Starlette app together."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from treadle.app import App
from treadle.model.errors import TreadleError
from treadle.web import dashboard, openapi
from treadle.web.access import Access, Auth
from treadle.web.gate import Gate
from treadle.web.paths import EscapedPaths, url_of
from treadle.web.replies import explain
from treadle.web.routes import (
    dataminer,
    events,
    jobs,
    login,
    metrics,
    pipes,
    priority_queues,
    queues,
    schedules,
    stats,
    storage,
    streams,
    system,
    tasks,
    workers,
)
from treadle.web.routing import Routes, bind
from treadle.web.site import Site

_about = Routes()
# Paths are tried in this order, so the busiest come first.
GROUPS = [
    storage.routes,
    tasks.routes,
    jobs.routes,
    queues.routes,
    schedules.routes,
    streams.routes,
    priority_queues.routes,
    pipes.routes,
    workers.routes,
    dataminer.routes,
    events.routes,
    stats.routes,
    system.routes,
    metrics.routes,
    *dashboard.GROUPS,
    login.routes,
    _about,
]


def create_app(
    app: App,
    *,
    token: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
    auth: Auth | None = None,
) -> Starlette:
    """The HTTP API of `app`, to serve or to mount under any prefix.

    Every caller needs the token: `token`, else $TREADLE_TOKEN, else one that is made and logged.
    `auth` takes the token's place: given the request, it says whether to serve it.
    """
    return assemble(Site(app, Access(app, token, allowed_hosts, auth)))


def assemble(site: Site) -> Starlette:
    web = Starlette(
        routes=bind(site, GROUPS),
        middleware=[Middleware(EscapedPaths), Middleware(Gate, site.access)],
        exception_handlers=dict.fromkeys((HTTPException, TreadleError, ClientDisconnect, Exception), explain),
    )
    web.router.redirect_slashes = False
    web.router.default = _not_found
    return web


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, "Endpoint not found")


@cache
def _document() -> dict[str, Any]:
    return openapi.describe(GROUPS)


@_about.get("/openapi.json")
async def openapi_document(site: Site, request: Request) -> dict[str, Any]:
    return _document() | {"servers": [{"url": url_of(request, "") or "/"}]}
