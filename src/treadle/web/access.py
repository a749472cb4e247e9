"""Who may use the app: the allowed hosts and origins, the tokens, and login sessions."""

import hmac
import inspect
import ipaddress
import logging
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request, cookie_parser
from starlette.types import Scope

from treadle.app import App
from treadle.engines.ops import Blocking, Op, twins
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.web.roles import Caller, Role, Verdict, caller_from
from treadle.web.schemas import checked_token
from treadle.web.sessions import LoginSessions

log = logging.getLogger("treadle")

Auth: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]
Headers: TypeAlias = dict[bytes, bytes]

_TOKEN_KEY = "http-token"
_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)
_FROM_A_PROXY = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip".split()
)


@lru_cache(256)
def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text.removeprefix("::ffff:"))
    except ValueError:
        return None


@lru_cache(256)
def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _name_in(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return found and (found["six"] or found["name"])


class Access:
    """Decides which requests a server answers.

    `bound_to` is the address that Treadle's own server listens on. It is None for a mounted app, which cannot know
    who reaches its host and so always asks for proof.
    """

    def __init__(
        self,
        app: App,
        token: str | None = None,
        allowed_hosts: Iterable[str] | None = None,
        auth: Auth | None = None,
        bound_to: str | None = None,
        read_token: str | None = None,
    ) -> None:
        if token is not None and auth is not None:
            raise InvalidOption("Give token= or auth=, not both.")
        if read_token is not None and auth is not None:
            raise InvalidOption(
                'Give read_token= or auth=, not both. For a read-only caller, auth returns "read".'
            )
        if auth is None:
            token, read_token = _given(token, "TREADLE_TOKEN"), _given(read_token, "TREADLE_READ_TOKEN")
        if token is not None and token == read_token:
            raise InvalidOption("The read-only token must differ from the token that gives full access.")
        self._app = app
        self._token, self._read_token = token, read_token
        self._sessions: LoginSessions | None = None
        self.auth = auth
        self.exposed = bound_to is None or not is_loopback(bound_to)
        self._always_ask = self.exposed or any(each is not None for each in (token, read_token, auth))
        self._named = _patterns(["*"] if allowed_hosts is None and auth else allowed_hosts or ())
        self._bound_to = bound_to
        self.allows_host = lru_cache(256)(self._allows_host)

    def _allows_host(self, host: bytes) -> bool:
        """Return whether a request may have this Host header.

        Unknown names are refused, because another site can point its own name at this server (DNS rebinding). It
        cannot do that with an IP address.
        """
        name = _name_in(host.decode("latin-1"))
        if name is None:
            return False
        if is_loopback(name) or "*" in self._named or self._is_named(name):
            return True
        own_names = (socket.gethostname().lower(), self._bound_to)
        return self.exposed and (name in own_names or _address(name) is not None)

    def _is_named(self, name: str) -> bool:
        return any(name == each or (each[:2] == "*." and name.endswith(each[1:])) for each in self._named)

    def allows_origin(self, origin: bytes, host: bytes) -> bool:
        """Return whether an Origin is this server's own, or that of an allowed proxy which rewrites the Host."""
        scheme, _, authority = origin.lower().partition(b"://")
        name = _name_in(authority.decode("latin-1"))
        if scheme not in (b"http", b"https") or name is None:
            return False
        return authority == host.lower() or (name in self._named and authority == name.encode())

    def trusts(self, scope: Scope, headers: Headers) -> bool:
        """Return whether a request needs no token.

        That is so if the server listens on loopback, no token or `auth` was given, and no proxy passed the request
        on. By default nginx adds no header, so it is recognised by its use of HTTP/1.0.
        """
        return not self._always_ask and scope["http_version"] != "1.0" and _FROM_A_PROXY.isdisjoint(headers)

    async def identify(self, scope: Scope, headers: Headers) -> Caller | None:
        """Return who is making a request, going by `auth`, a token or a session's cookie. None if they are refused."""
        if self.trusts(scope, headers):
            return Caller("full")
        if self.auth:
            request = Request(scope)
            is_async = inspect.iscoroutinefunction(self.auth)
            verdict = self.auth(request) if is_async else await run_in_threadpool(self.auth, request)
            return caller_from(await verdict if inspect.isawaitable(verdict) else verdict)
        scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            role = await self.role_of_token(offered)
        else:
            sessions = await self.sessions()
            cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
            session_id = cookies.get(sessions.cookie_name)
            role = None if session_id is None else await sessions.role_of(session_id)
        return None if role is None else Caller(role)

    async def role_of_token(self, offered: bytes) -> Role | None:
        """Return the role that a token gives, or None if the token is wrong."""
        offered = offered.strip()
        if self._read_token and hmac.compare_digest(offered, self._read_token.encode()):
            return "read"
        token = self._token or await self.atoken()
        return "full" if hmac.compare_digest(offered, token.encode()) else None

    async def has_logged_out(self, scope: Scope) -> bool:
        """Whether a request that was admitted, and is still being answered, has since lost its session."""
        return not (self.auth or await self.identify(scope, dict(scope["headers"])))

    async def sessions(self) -> LoginSessions:
        token = await self.atoken()
        if self._sessions is None:
            self._sessions = LoginSessions(self._app, token, self._read_token)
        return self._sessions

    def _the_token(self) -> Op[str]:
        """Return the token that was set, or else the one that every server on this store shares."""
        if self._token is None:
            self._token = yield Blocking(stored_token, self._app)
            log.warning("The HTTP API and the dashboard ask for this token: %s", self._token)
        return self._token

    token, atoken = twins(_the_token)


def _given(token: str | None, variable: str) -> str | None:
    """Return a token that was passed in or is in the environment, after checking it."""
    if token is None:
        token = os.environ.get(variable) or None
    return None if token is None else checked_token(token)


def new_token() -> str:
    return secrets.token_hex(24)


def stored_token(app: App) -> str:
    """Return the token that servers on this store use if none was set. The first server to ask creates it."""
    while (token := app.private_store.get(_TOKEN_KEY)) is None:
        app.private_store.add(_TOKEN_KEY, new_token())
    return str(token)


def _patterns(hosts: Iterable[str]) -> list[str]:
    """Check the allowed hosts, and return them as lower-case names or wildcards without ports."""
    patterns = []
    for host in [hosts] if isinstance(hosts, str) else hosts:
        wildcard = "*." if limits.name("An allowed host", host).startswith("*.") else ""
        name = host if host == "*" or _address(host) else _name_in(host.removeprefix(wildcard))
        if name is None:
            raise limits.refuse("An allowed host", "a name such as jobs.example.com or *.example.com", host)
        patterns.append(wildcard + name)
    return patterns
