"""The middleware that every request passes: it applies `Access`, and adds the headers that browsers obey."""

import logging
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.model.errors import StoreError, StoreUnavailable
from treadle.web.access import Access, Headers
from treadle.web.paths import own_path
from treadle.web.replies import explain, refusal
from treadle.web.routes.login import OPEN_TO_ALL, Login, login_page, start_session

log = logging.getLogger("treadle")

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_JSON = (b"content-type", b"application/json")
_FOR_ALL = [(b"x-content-type-options", b"nosniff")]
# With no-referrer, browsers would send our own forms with `Origin: null`.
_FOR_PAGES = [*_FOR_ALL, (b"content-security-policy", _POLICY), (b"referrer-policy", b"same-origin")]
_NOT_STORED = [(b"cache-control", b"no-store")]


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})

        def send_guarded(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                own = message.get("headers", [])
                caching = [] if b"cache-control" in dict(own) else _NOT_STORED
                message["headers"] = [*own, *caching, *(_FOR_ALL if _JSON in own else _FOR_PAGES)]
            return send(message)

        headers = dict(scope["headers"])
        try:
            answer = self._if_foreign(scope, headers)
            if not answer and b"token=" in scope["query_string"]:
                answer = await self._if_login_link(scope)
            if not answer and not self._access.trusts(scope, headers):
                answer = await self._if_unproven(scope, headers)
        except StoreError as error:
            answer = await _cannot_check(scope, headers, error)
        if answer and own_path(scope) != "/health":
            return await answer(scope, receive, send_guarded)
        return await self._app(scope, receive, send_guarded)

    async def _if_login_link(self, scope: Scope) -> Response | None:
        """Log in from `/?token=...`. The redirect takes the token out of the address bar."""
        request = Request(scope)
        token = request.query_params.get("token")
        if token is None or self._access.auth or (request.method, own_path(scope)) != ("GET", "/"):
            return None
        return await start_session(self._access, request, Login(token))

    def _if_foreign(self, scope: Scope, headers: Headers) -> Response | None:
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not self._access.allows_host(host):
            return refusal(
                403, f"The Host {_shown(host)} is not allowed. If it is yours, add it to allowed_hosts."
            )
        if origin is not None and not self._access.allows_origin(origin, host):
            return refusal(
                403, f"The Origin {_shown(origin)} is not allowed: other sites cannot call this API."
            )
        if (
            origin is None
            and scope["method"] not in ("GET", "HEAD")
            and headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        ):
            return refusal(403, "Other sites cannot call this API.")
        return None

    async def _if_unproven(self, scope: Scope, headers: Headers) -> Response | None:
        path = own_path(scope)
        if path == "/health" or (path in OPEN_TO_ALL and not self._access.auth):
            return None
        if await self._access.admits(scope, headers):
            return None
        if self._access.auth:
            return refusal(403, "You are not allowed to use this API.")
        if _wants_a_page(headers):
            query = scope["query_string"].decode("latin-1")
            return login_page(
                Request(scope), f"{path}?{query}".rstrip("?") if scope["method"] == "GET" else "/"
            )
        return refusal(
            401,
            "A valid token is required, as `Authorization: Bearer TOKEN`. "
            "If none was set, the server printed one when it started.",
            {"www-authenticate": "Bearer"},
        )


async def _cannot_check(scope: Scope, headers: Headers, error: StoreError) -> Response:
    """The error may name the store's address, which a caller who is not yet known must not learn."""
    log.warning("A login could not be checked: %s", error)
    cause = "Your login cannot be checked, because the store does not answer. Try again shortly."
    if _wants_a_page(headers):
        return login_page(Request(scope), "/", cause, 503)
    return await explain(Request(scope), StoreUnavailable(cause))


def _wants_a_page(headers: Headers) -> bool:
    return b"text/html" in headers.get(b"accept", b"")


def _shown(value: bytes) -> str:
    return repr(value[:100].decode("latin-1"))
