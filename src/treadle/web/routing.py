"""Declares routes as typed functions. The same types check each request and describe it in OpenAPI.

    routes = Routes("Jobs")

    @routes.get("/api/v1/jobs/{id}")
    async def get_job(site: Site, id: str, full: bool = False) -> JobInfo: ...

A handler's first parameter is the `Site`. The others are filled by name: those in the path come from the path, `body`
comes from JSON, and `request` is Starlette's Request. The rest are fields of the query string, or of a browser's form
if the route takes one. A handler can also take all the fields as one Struct, in a parameter named `query` or `form`.
It returns a Response, or a value to send as JSON. A GET must change nothing, because read-only callers may send any.

Under /api/v1, input that a handler does not take is refused. If a misspelt or empty filter were ignored, a deletion
would reach more jobs than the caller meant.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, compile_path
from starlette.types import Receive, Scope, Send

from treadle.web.audit import note_target
from treadle.web.bodies import FORM, MAX_FORM_BYTES, Fields, expect_type, parse_json, read_body
from treadle.web.replies import JSON_TYPE, to_json

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Endpoint:
    """One method on one path: its handler, and how to fill the handler's parameters from a request."""

    def __init__(self, method: str, path: str, handler: Handler, source: str, in_api: bool) -> None:
        self.method, self.path, self.handler, self.in_api = method, path, handler, in_api
        signature = inspect.signature(handler, eval_str=True)
        _, *parameters = signature.parameters.values()
        by_name = {each.name: each for each in parameters}
        _, self.plain_path, converters = compile_path(path)
        self.in_path = {name: by_name.pop(name).annotation for name in converters}
        self.returns = signature.return_annotation
        self._takes_request = bool(by_name.pop("request", None))
        self.body = msgspec.json.Decoder(by_name.pop("body").annotation) if "body" in by_name else None
        rest = [
            (name, each.annotation, msgspec.NODEFAULT if each.default is each.empty else each.default)
            for name, each in by_name.items()
        ]
        self._source, self._takes_struct = source, source in by_name
        self._strict = path.startswith("/api/v1/")
        if self._takes_struct:
            kind = by_name[source].annotation
        else:
            kind = msgspec.defstruct("Query", rest, kw_only=True, forbid_unknown_fields=self._strict)
        reads_fields = rest or self._strict or source == "form"
        self.fields = Fields(kind, source, keep_empty=self._strict) if reads_fields else None

    async def call(self, site: object, scope: Scope, receive: Receive) -> Any:
        """Check a request, call the handler with what the request holds, and return the handler's answer."""
        given = {name: _unescape(scope["path_params"][name]) for name in self.in_path}
        is_form = self._source == "form"
        if self.fields:
            fields = self.fields.parse(await _read_form(scope, receive) if is_form else scope["query_string"])
            given |= {self._source: fields} if self._takes_struct else msgspec.structs.asdict(fields)
        if self.method != "GET" and not is_form:
            expect_type(scope, "application/json")
        if self.body:
            given["body"] = parse_json(await read_body(scope, receive), self.body)
        elif self._strict and self.method != "GET":
            _refuse_any(await read_body(scope, receive))
        note_target(scope, given)
        if self._takes_request:
            given["request"] = Request(scope, receive)
        return await self.handler(site, **given)


async def _read_form(scope: Scope, receive: Receive) -> bytes:
    """Read a form's body, and refuse a form that has no Origin header.

    Browsers send that header with every form, and `AccessMiddleware` has already refused a foreign one.
    """
    if not Headers(scope=scope).get("origin"):
        raise HTTPException(403, "A form needs an Origin header. Programs use the JSON API.")
    expect_type(scope, FORM)
    return await read_body(scope, receive, MAX_FORM_BYTES)


def _refuse_any(body: bytes) -> None:
    if body.strip() not in (b"", b"{}", b"null"):
        raise HTTPException(400, "This route takes no body. Any options go in the query.")


def _unescape(part: str) -> Any:
    try:
        return unquote(part, errors="strict")
    except UnicodeDecodeError:
        raise HTTPException(400, "The path is not valid UTF-8.") from None


class Routes:
    """A group of routes. `title` is its heading in OpenAPI, and a group with no title is left out of OpenAPI."""

    def __init__(self, title: str | None = None) -> None:
        self.title = title
        self.endpoints: list[Endpoint] = []
        self.get, self.post = partial(self.add, "GET"), partial(self.add, "POST")
        self.put, self.delete = partial(self.add, "PUT"), partial(self.add, "DELETE")

    def add(self, method: str, path: str, source: str = "query") -> Callable[[H], H]:
        """Return a decorator that declares a handler. `source` is "form" if a browser's form holds its fields."""

        def declare(handler: H) -> H:
            self.endpoints.append(Endpoint(method, path, handler, source, in_api=self.title is not None))
            return handler

        return declare


class _Resource:
    """The ASGI app behind one path."""

    def __init__(self, site: object, endpoints: dict[str, Endpoint]) -> None:
        self._site = site
        self.endpoints = endpoints

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self.endpoints["GET" if scope["method"] == "HEAD" else scope["method"]]
        answer = await endpoint.call(self._site, scope, receive)
        if isinstance(answer, Response):
            return await answer(scope, receive, send)
        body = to_json(answer)
        headers = [JSON_TYPE, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": body})


def endpoints_at(scope: Scope) -> dict[str, Endpoint]:
    """Return the endpoints of the path that a request was routed to, by method. It is empty if no path matched."""
    resource = scope.get("endpoint")
    return resource.endpoints if isinstance(resource, _Resource) else {}


def bind(site: object, groups: Iterable[Routes]) -> list[Route]:
    """Make Starlette's routes for these groups. Every handler gets `site` as its first argument."""
    by_path: dict[str, dict[str, Endpoint]] = {}
    for group in groups:
        for endpoint in group.endpoints:
            by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    return [Route(path, _Resource(site, each), methods=list(each)) for path, each in by_path.items()]
