"""The middleware that every request passes: it applies `Access` and the roles, and adds security headers."""

import logging
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.model.errors import StoreError, StoreUnavailable
from treadle.web.access import Access, Headers
from treadle.web.audit import serve_and_log
from treadle.web.dashboard.errors import accepts_html, wants_a_page
from treadle.web.dashboard.rendering import login_page, refusal_page
from treadle.web.paths import own_path
from treadle.web.replies import JSON_TYPE, explain, refusal
from treadle.web.roles import CALLER, caller_of
from treadle.web.routes.login import start_session

log = logging.getLogger("treadle")

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FOR_ALL = [(b"x-content-type-options", b"nosniff")]
# With no-referrer, browsers would send our own forms with `Origin: null`.
_FOR_PAGES = [*_FOR_ALL, (b"content-security-policy", _POLICY), (b"referrer-policy", b"same-origin")]
_NOT_STORED = [(b"cache-control", b"no-store")]

_OPEN_TO_ALL = ("/login", "/login.css")
# Every other request counts as a change, so a new route is closed to readers without having to say so.
_READING_METHODS = ("GET", "HEAD")
_OWN_SESSION = ("/login", "/logout")


class AccessMiddleware:
    """Refuses the requests that `Access` or the caller's role does not allow, and logs those that change things.

    It also adds security headers to every response.
    """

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

        path = own_path(scope)
        if path != "/health" and (answer := await self._admit(scope)):
            return await answer(scope, receive, send_with_headers)
        caller = caller_of(scope)
        if caller is None or scope["method"] in _READING_METHODS or path in _OWN_SESSION:
            return await self._app(scope, receive, send_with_headers)
        app = (
            self._app if caller.can_change else refusal(403, "Nothing was changed: your access is read-only.")
        )
        return await serve_and_log(app, caller, scope, receive, send_with_headers)

    async def _admit(self, scope: Scope) -> Response | None:
        """Note the caller in the scope and return None, or return the answer that takes the place of the route's."""
        headers = dict(scope["headers"])
        if reason := self._why_foreign(scope, headers):
            return _forbidden(scope, reason)
        try:
            if b"token=" in scope["query_string"] and (answer := await self._if_login_link(scope)):
                return answer
            if own_path(scope) in _OPEN_TO_ALL:
                return None
            scope[CALLER] = await self._access.identify(scope, headers)
        except StoreError as error:
            return await _cannot_check(scope, error)
        return None if scope[CALLER] else self._unauthorized(scope)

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
        if origin is None and is_cross_site and scope["method"] not in _READING_METHODS:
            return "Other sites cannot call this API."
        return None

    def _unauthorized(self, scope: Scope) -> Response:
        """Return a refusal, or the login page."""
        if self._access.auth:
            return _forbidden(scope, "You are not allowed to use this API or its dashboard.")
        if accepts_html(scope):
            wanted = f"{own_path(scope)}?{scope['query_string'].decode('latin-1')}".rstrip("?")
            return login_page(Request(scope), wanted if scope["method"] == "GET" else "/")
        return refusal(
            401,
            "A valid token is required, as `Authorization: Bearer TOKEN`. "
            "If none was set, the server printed one when it started.",
            {"www-authenticate": "Bearer"},
        )


async def _cannot_check(scope: Scope, error: StoreError) -> Response:
    """Answer a request whose login could not be checked because the store failed.

    The error is only logged, since it may name the store's address and the caller is not yet known.
    """
    log.warning("A login could not be checked: %s", error)
    cause = "Your login cannot be checked, because the store does not answer. Try again shortly."
    if accepts_html(scope):
        return login_page(Request(scope), "/", cause, 503)
    return await explain(Request(scope), StoreUnavailable(cause))


def _forbidden(scope: Scope, cause: str) -> Response:
    is_for_a_person = scope["method"] == "GET" and wants_a_page(scope)
    return refusal_page(Request(scope), 403, cause) if is_for_a_person else refusal(403, cause)


def _shown(value: bytes) -> str:
    return repr(value[:100].decode("latin-1"))
