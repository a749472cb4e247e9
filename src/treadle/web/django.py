"""The HTTP API as Django URLs, under WSGI or ASGI: `path("jobs/", include(urls(app, auth=...)))`."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt
from starlette.types import ASGIApp, Message, Scope

from treadle.app import App
from treadle.engines.forks import reset_in_child
from treadle.model.errors import InvalidOption
from treadle.web import create_app
from treadle.web.bodies import MAX_BODY_BYTES
from treadle.web.roles import Verdict
from treadle.worker.execution.loop import Loop

_VERDICT = "treadle.allowed"


def urls(
    app: App,
    *,
    auth: Callable[[HttpRequest], Verdict] | None = None,
    token: str | None = None,
    read_token: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
) -> list[Any]:
    """Return Django URL patterns that serve the HTTP API and the dashboard of `app`.

    The options are those of `create_app`, except that `auth` is given Django's request and cannot be async. Treadle
    checks each request's Origin, so its views need no CSRF tokens.
    """

    async def verdict(request: Any) -> Any:
        return request.scope[_VERDICT]

    bridge = _Bridge(
        create_app(
            app, token=token, read_token=read_token, allowed_hosts=allowed_hosts, auth=auth and verdict
        )
    )

    def view(request: HttpRequest, rest: str) -> Any:
        request.get_host()  # applies ALLOWED_HOSTS
        allowed = auth and auth(request)
        if inspect.isawaitable(allowed):
            raise InvalidOption("Under Django, auth must be a plain function, not an async one.")
        return bridge.respond(request, _scope(request, rest) | {_VERDICT: allowed})

    return [re_path(r"^(?P<rest>(?s:.*))\Z", csrf_exempt(view), name="treadle")]


def _scope(request: HttpRequest, rest: str) -> dict[str, Any]:
    """Describe a Django request as an ASGI scope.

    WSGI has no standard name for the raw path, so the names that Gunicorn and uWSGI use are both tried.
    """
    meta = request.META
    sent = (meta.get("RAW_URI") or meta.get("REQUEST_URI") or "").partition("?")[0].encode("latin-1")
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "client": (meta.get("REMOTE_ADDR"), 0),
        "path": request.path,
        "raw_path": getattr(request, "scope", {}).get("raw_path", sent),
        "root_path": request.path.removesuffix(rest).removesuffix("/"),
        "query_string": meta.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [
            (name.lower().encode("latin-1"), value.encode("latin-1"))
            for name, value in {"Host": request.get_host(), **request.headers}.items()
        ],
    }


class _Bridge:
    """Runs the ASGI app on one lasting event loop, since under WSGI Django would make a new one for each request."""

    def __init__(self, web: ASGIApp) -> None:
        self._web = web
        reset_in_child(self, _Bridge._reset)

    def _reset(self) -> None:
        self._loop = Loop()

    def respond(self, request: HttpRequest, scope: Scope) -> Any:
        call = _AsgiCall(self._web, self._loop, scope, request.read(MAX_BODY_BYTES + 1))
        start = self._loop.call(call.sent.get())
        headers = [(name.decode(), value.decode("latin-1")) for name, value in start["headers"]]
        if "content-length" in dict(headers):
            response = HttpResponse(b"".join(call.chunks()), status=start["status"])
        else:
            chunks = call.achunks() if hasattr(request, "scope") else call.chunks()
            response = StreamingHttpResponse(chunks, status=start["status"])
        for name, value in headers:
            response[name] = value
        return response


class _AsgiCall:
    """One request to the ASGI app, running on the bridge's event loop.

    `sent` holds one message of the response at a time, so a slow reader slows the app. An empty message is the
    last.
    """

    def __init__(self, web: ASGIApp, loop: Loop, scope: Scope, body: bytes) -> None:
        self._loop = loop
        self._unread = [{"type": "http.request", "body": body}]
        self.sent: asyncio.Queue[Message] = asyncio.Queue(1)
        self._running = asyncio.run_coroutine_threadsafe(self._run(web, scope), loop.get())

    async def _run(self, web: ASGIApp, scope: Scope) -> None:
        try:
            await web(scope, self._receive, self.sent.put)
        except Exception:
            logging.getLogger("treadle").exception("A request to the HTTP API raised")
        await self.sent.put({})

    async def _receive(self) -> Message:
        return self._unread.pop() if self._unread else await asyncio.Future()

    def chunks(self) -> Iterator[bytes]:
        try:
            while message := self._loop.call(self.sent.get()):
                yield message.get("body", b"")
        finally:
            self._running.cancel()

    async def achunks(self) -> AsyncIterator[bytes]:
        try:
            while message := await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self.sent.get(), self._loop.get())
            ):
                yield message.get("body", b"")
        finally:
            self._running.cancel()
