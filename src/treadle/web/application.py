"""Puts the Starlette app together."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from treadle.model.errors import TreadleError
from treadle.web import dashboard, openapi
from treadle.web.dashboard.errors import error_page, wants_a_page
from treadle.web.middleware import AccessMiddleware
from treadle.web.paths import EscapedPaths, own_path, url_of
from treadle.web.replies import explain
from treadle.web.routes import (
    events,
    failures,
    jobs,
    lanes,
    login,
    metrics,
    output,
    pipes,
    priority_queues,
    queues,
    schedules,
    stats,
    storage,
    streams,
    system,
    tags,
    workers,
)
from treadle.web.routing import Routes, bind
from treadle.web.site import Site

_about = Routes()
_API = (
    jobs,
    output,
    tags,
    queues,
    failures,
    lanes,
    schedules,
    streams,
    priority_queues,
    pipes,
    workers,
    events,
    stats,
    system,
    metrics,
)
_GROUPS = [*(module.routes for module in _API), *dashboard.GROUPS, login.routes, _about]
_PAGES = {
    each.path
    for group in (*dashboard.GROUPS, login.routes)
    for each in group.endpoints
    if each.method == "GET"
}


def route_groups(extra: Iterable[Routes]) -> list[Routes]:
    """Return all the routes of a site. Paths are tried in this order, so the busiest come first."""
    return [storage.routes, *extra, *_GROUPS]


def assemble(site: Site) -> Starlette:
    """Build the Starlette app that serves a site."""
    web = Starlette(
        routes=bind(site, route_groups(site.extra_routes)),
        middleware=[Middleware(EscapedPaths), Middleware(AccessMiddleware, site.access)],
        exception_handlers=dict.fromkeys(
            (HTTPException, TreadleError, ClientDisconnect, Exception), partial(_explain, site)
        ),
    )
    web.router.redirect_slashes = False
    web.router.default = _not_found
    return web


async def _explain(site: Site, request: Request, error: Exception) -> Response:
    return error_page(site, request, error) if wants_a_page(request.scope) else await explain(request, error)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a path that no route has. If it is a page's path with a slash added, lead to that page."""
    path = own_path(scope).rstrip("/") or "/"
    if path not in _PAGES or scope["method"] != "GET":
        raise HTTPException(404, "Endpoint not found")
    query = scope["query_string"].decode("latin-1")
    await RedirectResponse(url_of(Request(scope), path) + (query and f"?{query}"))(scope, receive, send)


@cache
def _document(extra: tuple[Routes, ...]) -> dict[str, Any]:
    return openapi.describe(route_groups(extra))


@_about.get("/openapi.json")
async def openapi_document(site: Site, request: Request) -> dict[str, Any]:
    return _document(site.extra_routes) | {"servers": [{"url": url_of(request, "") or "/"}]}
