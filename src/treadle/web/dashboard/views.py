"""Declares pages and actions as plain functions of the app, and renders what they return.

    routes = Views()

    @routes.page("/job")
    def job(app: App, id: Name) -> View: ...

These functions run on a thread, so that neither the store nor a template holds up the API. Names travel in the query
string, since browsers would rewrite a path that holds a name such as "..".
"""

import inspect
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlencode

import jinja2
from msgspec import Struct, structs
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from treadle.app import App
from treadle.model.errors import TreadleError
from treadle.model.jobs import State
from treadle.web.dashboard import assets, values, wording
from treadle.web.paths import url_of
from treadle.web.replies import status_of
from treadle.web.routing import Routes
from treadle.web.site import Site

F = TypeVar("F", bound=Callable[..., Any])

View: TypeAlias = dict[str, Any]
"""What a page's template is given."""

PAGE_SIZE = 50
_REQUESTS_REMEMBERED_FOR = 600

templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {"pretty": values.pretty, "pretty_call": values.pretty_call, **wording.FILTERS}
templates.globals |= {
    "State": State,
    "PAGE_SIZE": PAGE_SIZE,
    "CONSEQUENCES": wording.CONSEQUENCES,
    "RETRY_ALL_LEAVES": wording.RETRY_ALL_LEAVES,
    "new_request_id": partial(secrets.token_hex, 8),
}


class Done(Struct):
    """What to tell the user after an action, and where to take them if their page is gone."""

    message: str
    then: str | None = None
    changed: bool = True


def unchanged(reason: str, then: str | None = None) -> Done:
    return Done(f"Nothing was changed. {reason}", then, changed=False)


def refuse_repeat(app: App, request_id: str | None) -> Done | None:
    """Note a form's `request_id`, and return the answer to give if a browser has sent that form before."""
    if request_id and not app.private_store.add(f"http-request:{request_id}", True, _REQUESTS_REMEMBERED_FOR):
        return unchanged("The server had already received this request.")
    return None


class Views(Routes):
    """A group of dashboard pages and actions."""

    def page(self, path: str) -> Callable[[F], F]:
        """Return a decorator that declares a page. The page's template has the same name as its function."""
        return partial(self._declare, "GET", path, _render)

    def action(self, path: str) -> Callable[[F], F]:
        """Return a decorator that declares an action. The function's parameters are the fields of a form."""
        return partial(self._declare, "POST", path, _act)

    def _declare(self, method: str, path: str, answer: Callable[..., Any], function: F) -> F:
        async def handler(site: Site, request: Request, **given: Any) -> Any:
            return await run_in_threadpool(answer, function, site, request, given)

        own = inspect.signature(function)
        request = inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY, annotation=Request)
        handler.__signature__ = own.replace(parameters=[*own.parameters.values(), request])  # type: ignore[attr-defined]
        self.add(method, path, "query" if method == "GET" else "form")(handler)
        return function


def _act(action: Callable[..., Done], site: Site, request: Request, given: dict[str, Any]) -> Done:
    done = action(site.app, **given)
    return structs.replace(done, then=done.then and url_of(request, done.then))


def _render(page: Callable[..., View], site: Site, request: Request, given: dict[str, Any]) -> Response:
    try:
        name, status, view = page.__name__, 200, page(site.app, **given)
    except TreadleError as error:
        name, status, view = "error", status_of(error), {"error": str(error)}
    root, query = url_of(request, ""), dict(request.query_params)

    def link(path: str, **fields: object) -> str:
        filled = urlencode({name: value for name, value in fields.items() if value})
        return f"{root}{path}?{filled}" if filled else root + path

    def here(**changes: object) -> str:
        return "?" + link("", **query | changes).partition("?")[2]

    html = templates.get_template(f"{name}.html").render(
        view,
        link=link,
        here=here,
        status=status,
        assets=f"{root}/assets/{assets.version()}",
        namespace_name=site.app.namespace,
        address=site.app.address,
        logged_in=not site.access.auth and any(each.startswith("treadle-") for each in request.cookies),
    )
    # Users' text may hold lone surrogates.
    return HTMLResponse(html.encode(errors="backslashreplace"), status)
