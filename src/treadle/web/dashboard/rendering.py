"""Turns a template and its values into a page."""

import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from treadle.model.jobs import State
from treadle.web.dashboard import assets, paging, values, wording
from treadle.web.paths import url_of
from treadle.web.roles import caller_of
from treadle.web.site import Site

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"pretty": values.pretty, "pretty_call": values.pretty_call, **wording.FILTERS}
_templates.globals |= {
    "State": State,
    "PAGE_SIZE": paging.PAGE_SIZE,
    "by_offset": paging.by_offset,
    "named": wording.named,
    "CONSEQUENCES": wording.CONSEQUENCES,
    "RETRY_ALL_LEAVES": wording.RETRY_ALL_LEAVES,
    "new_request_id": partial(secrets.token_hex, 8),
}


def render_page(
    site: Site, request: Request, name: str, view: Mapping[str, Any], status: int = 200
) -> Response:
    """Render one of the dashboard's pages, for a caller who has been let in."""
    root, query = url_of(request, ""), dict(request.query_params)
    caller = caller_of(request.scope)

    def link(path: str, **fields: object) -> str:
        filled = urlencode({name: value for name, value in fields.items() if value})
        return f"{root}{path}?{filled}" if filled else root + path

    def here(**changes: object) -> str:
        return "?" + link("", **query | changes).partition("?")[2]

    frame = {
        "link": link,
        "here": here,
        "assets": f"{root}/assets/{assets.version()}",
        "namespace_name": site.app.namespace,
        "address": site.app.address,
        "can_change": caller is not None and caller.can_change,
        "logged_in": not site.access.auth and any(each.startswith("treadle-") for each in request.cookies),
    }
    return _render(name, {**view, **frame}, status)


def login_page(request: Request, next: str, hint: str = "", status: int = 401) -> Response:
    """Render the login form. `next` is the page to go on to, and `hint` replaces the usual advice."""
    response = _render("login", {"root": url_of(request, ""), "next": next, "hint": hint}, status)
    response.headers["www-authenticate"] = "Bearer"
    return response


def refusal_page(request: Request, status: int, cause: str) -> Response:
    """Render a refusal for someone who has not been let in. The page reveals nothing about the store."""
    return _render("refusal", {"root": url_of(request, ""), "cause": cause}, status)


def _render(name: str, given: Mapping[str, Any], status: int) -> Response:
    html = _templates.get_template(f"{name}.html").render(given)
    # Users' text may hold lone surrogates.
    return HTMLResponse(html.encode(errors="backslashreplace"), status)
