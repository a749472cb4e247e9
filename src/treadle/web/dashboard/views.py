"""Declares pages and actions as plain functions of the app, and renders what they return.

    routes = Views()

    @routes.page("/job")
    def job(app: App, id: Name) -> View: ...

These functions run on a thread, so that neither the store nor a template holds up the API. Names travel in the query
string, since browsers would rewrite a path that holds a name such as "..".
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct, structs
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from treadle.app import App
from treadle.model.errors import TreadleError
from treadle.web.dashboard.errors import error_page
from treadle.web.dashboard.rendering import render_page
from treadle.web.paths import url_of
from treadle.web.routing import Routes
from treadle.web.site import Site

F = TypeVar("F", bound=Callable[..., Any])

View: TypeAlias = dict[str, Any]
"""What a page's template is given."""

_REQUESTS_REMEMBERED_FOR = 600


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
        view = page(site.app, **given)
    except TreadleError as error:
        return error_page(site, request, error)
    return render_page(site, request, page.__name__, view)
