"""The middleware that every request passes: it applies `Access`, and adds the headers that browsers obey."""

import logging
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.model.errors import StoreError, StoreUnavailable
from treadle.web.access import Access, Headers
from treadle.web.paths import own_path
from treadle.web.replies import JSON_TYPE, explain, refusal
from treadle.web.routes.login import OPEN_TO_ALL, login_page, start_session

log = logging.getLogger("treadle")

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FOR_ALL = [(b"x-content-type-options", b"nosniff")]
# With no-referrer, browsers would send our own forms with `Origin: null`.
_FOR_PAGES = [*_FOR_ALL, (b"content-security-policy", _POLICY), (b"referrer-policy", b"same-origin")]
_NOT_STORED = [(b"cache-control", b"no-store")]


class AccessMiddleware:
    """Refuses the requests that `Access` does not allow, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                own = message.get("headers", [])
                caching = [] if b"cache-control" in dict(own) else _NOT_STORED
                message["headers"] = [*own, *caching, *(_FOR_ALL if JSON_TYPE in own else _FOR_PAGES)]
            return send(message)

        headers = dict(scope["headers"])
        try:
            answer = refusal(403, reason) if (reason := self._why_foreign(scope, headers)) else None
            if not answer and b"token=" in scope["query_string"]:
                answer = await self._if_login_link(scope)
            if not answer and not self._access.trusts(scope, headers):
                answer = await self._if_unauthorized(scope, headers)
        except StoreError as error:
            answer = await _cannot_check(scope, headers, error)
        if answer and own_path(scope) != "/health":
            return await answer(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    async def _if_login_link(self, scope: Scope) -> Response | None:
        """Log in from `/?token=...`. The redirect takes the token out of the address bar."""
        request = Request(scope)
        token = request.query_params.get("token")
        if token is None or self._access.auth or (request.method, own_path(scope)) != ("GET", "/"):
            return None
        return await start_session(self._access, request, token)

    def _why_foreign(self, scope: Scope, headers: Headers) -> str | None:
        """Return why a request is refused as coming from another site, or None if it does not."""
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not self._access.allows_host(host):
            return f"The Host {_shown(host)} is not allowed. If it is yours, add it to allowed_hosts."
        if origin is not None and not self._access.allows_origin(origin, host):
            return f"The Origin {_shown(origin)} is not allowed: other sites cannot call this API."
        is_cross_site = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if origin is None and is_cross_site and scope["method"] not in ("GET", "HEAD"):
            return "Other sites cannot call this API."
        return None

    async def _if_unauthorized(self, scope: Scope, headers: Headers) -> Response | None:
        """Return a refusal or the login page, or None if the request may go on."""
        path = own_path(scope)
        is_open = path == "/health" or (path in OPEN_TO_ALL and not self._access.auth)
        if is_open or await self._access.admits(scope, headers):
            return None
        if self._access.auth:
            return refusal(403, "You are not allowed to use this API.")
        if _wants_a_page(headers):
            wanted = f"{path}?{scope['query_string'].decode('latin-1')}".rstrip("?")
            return login_page(Request(scope), wanted if scope["method"] == "GET" else "/")
        return refusal(
            401,
            "A valid token is required, as `Authorization: Bearer TOKEN`. "
            "If none was set, the server printed one when it started.",
            {"www-authenticate": "Bearer"},
        )


async def _cannot_check(scope: Scope, headers: Headers, error: StoreError) -> Response:
    """Answer a request whose login could not be checked because the store failed.

    The error is only logged, since it may name the store's address and the caller is not yet known.
    """
    log.warning("A login could not be checked: %s", error)
    cause = "Your login cannot be checked, because the store does not answer. Try again shortly."
    if _wants_a_page(headers):
        return login_page(Request(scope), "/", cause, 503)
    return await explain(Request(scope), StoreUnavailable(cause))


def _wants_a_page(headers: Headers) -> bool:
    return b"text/html" in headers.get(b"accept", b"")


def _shown(value: bytes) -> str:
    return repr(value[:100].decode("latin-1"))
