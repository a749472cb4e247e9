"""Explains an error to a person, on a page, where a program would get JSON."""

from urllib.parse import unquote

from msgspec import inspect
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from treadle.model.errors import (
    FailureGroupNotFound,
    JobNotFound,
    ScheduleNotFound,
    TreadleError,
    WorkerNotFound,
)
from treadle.web.dashboard.rendering import refusal_page, render_page
from treadle.web.paths import own_path
from treadle.web.replies import status_of
from treadle.web.roles import caller_of
from treadle.web.routing import endpoints_at
from treadle.web.site import Site

_TITLES = {400: "This address is not valid", 404: "Not found", 405: "This is not a page"}
# Why something may be missing, and the list to look in.
_MISSING: dict[type[Exception], tuple[str, str]] = {
    JobNotFound: ("It may have been deleted. Completed jobs are kept for 24 hours by default.", "jobs"),
    WorkerNotFound: ("It may have stopped. A worker that was given no id is then forgotten.", "workers"),
    FailureGroupNotFound: ("", "failures"),
    ScheduleNotFound: ("It may have been removed.", "schedules"),
}


def accepts_html(scope: Scope) -> bool:
    return "text/html" in Headers(scope=scope).get("accept", "")


def wants_a_page(scope: Scope) -> bool:
    """Return whether an error should be a page. The API always answers in JSON, since some programs accept HTML too."""
    in_api = own_path(scope).startswith("/api/") or any(each.in_api for each in endpoints_at(scope).values())
    return accepts_html(scope) and not in_api


def error_page(site: Site, request: Request, error: Exception) -> Response:
    """Return a page that says what went wrong, and where to go from there."""
    status, cause = _describe(request, error)
    if caller_of(request.scope) is None:
        return refusal_page(request, status, cause)
    hint, listing = _MISSING.get(type(error), ("", ""))
    if status == 503:
        hint = "This page keeps trying, and comes back when the store does."
    title = _TITLES.get(status, "Something is wrong")
    view = {"heading": title, "cause": cause, "hint": hint, "listing": listing}
    response = render_page(site, request, "error", view, status)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _describe(request: Request, error: Exception) -> tuple[int, str]:
    match error:
        case TreadleError():
            return status_of(error), str(error)
        case HTTPException(status_code=404) if not endpoints_at(request.scope):
            return 404, f"The dashboard has no page at {unquote(own_path(request.scope))}."
        case HTTPException(status_code=405):
            return 405, "This address only answers one of the dashboard's buttons. Nothing was changed."
        case HTTPException(status_code=400) if request.method == "GET":
            return 400, _fault_in_query(request) or error.detail
        case HTTPException():
            return error.status_code, error.detail
    return 500, "The server failed to make this page. Its log has the cause."


def _fault_in_query(request: Request) -> str | None:
    """Name a field that the query lacks, or whose value is not among its choices."""
    endpoint = endpoints_at(request.scope).get("GET")
    if endpoint is None or endpoint.fields is None:
        return None
    query = inspect.type_info(endpoint.fields.kind)
    assert isinstance(query, inspect.StructType)
    for field in query.fields:
        given, choices = request.query_params.get(field.name), _choices(field.type)
        if field.required and not given:
            return f"It does not say which {field.name} to show."
        if given and choices and given not in choices:
            return f"The {field.name} must be one of {', '.join(choices)}. It cannot be {given!r}."
    return None


def _choices(kind: inspect.Type) -> list[str]:
    match kind:
        case inspect.LiteralType():
            return [str(value) for value in kind.values]
        case inspect.EnumType():
            return [str(member.value) for member in kind.cls]
        case inspect.UnionType():
            return [choice for each in kind.types for choice in _choices(each)]
    return []
