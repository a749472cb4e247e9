"""Works out paths when the app is mounted under a prefix, and keeps the escapes in them for routing."""

from collections.abc import Awaitable
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send


def own_path(scope: Scope) -> str:
    """Return the request's path below the point where the app is mounted."""
    root: str = scope.get("root_path", "")
    path: str = scope["path"]
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def url_of(request: Request, path: str) -> str:
    """Return a link to one of the app's paths, under whatever prefix the app is mounted."""
    return quote(request.scope.get("root_path", "")) + path


class EscapedPaths:
    """Middleware that has routes matched against the path with its escapes, so that a name may hold any character."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        raw = scope.get("raw_path") or b""
        if b"%" in raw or "%" in scope.get("path", ""):
            own = own_path(scope)
            scope = {**scope, "path": scope.get("root_path", "") + _as_sent(own, raw.decode("latin-1"))}
        return self._app(scope, receive, send)


def _as_sent(own: str, raw: str) -> str:
    """Return the end of the raw path that decodes to `own`.

    Some servers rewrite paths or keep no raw path. The result is then `own` with fresh escapes.
    """
    segments, slashes = raw.split("/"), own.count("/")
    start = len(segments)
    while start > 1 and slashes > 0:
        start -= 1
        slashes -= 1 + segments[start].upper().count("%2F")
    sent = "/" + "/".join(segments[start:])
    return sent if unquote(sent) == own else quote(own)
