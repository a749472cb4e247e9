"""Requests to one server, and the errors that its answers stand for."""

import asyncio
import json
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote, unquote

import httpx2
import msgspec

from treadle.client.waiting import Guards
from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Op
from treadle.model import errors, limits
from treadle.model.limits import Duration
from treadle.web.client.bodies import encode_body
from treadle.web.schemas import (
    ERROR_HEADER,
    EVENT_STREAM,
    KEEP_ALIVE,
    REASON_HEADER,
    Changed,
    Error,
    checked_token,
)

log = logging.getLogger("treadle")

T = TypeVar("T")

_RAISED_AS_THEMSELVES = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.TreadleError)
}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_LONGEST_QUERY = 4000  # Proxies commonly refuse a request line of over 4 or 8 KiB.
_FROM_A_GATEWAY = (502, 503, 504)
# Each wait for a result holds a connection. If connections were limited, waits could starve other calls.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)


class Connection:
    """Sends a client's requests to one server, from blocking code or from any event loop."""

    def __init__(self, url: str, token: str | None, timeout: Duration) -> None:
        self.wait_guards: Guards = []
        link = _checked_url(url)
        # httpx2 logs the URL of each request, so the parts that can hold a secret are kept out of it.
        self._url = link.copy_with(username="", password="", query=None, fragment=None)
        auth = (link.username, link.password) if link.userinfo else None
        self._timeout = limits.seconds("timeout", timeout, positive=True)
        headers = {"content-type": "application/json"}
        if token := token or link.params.get("token") or os.environ.get("TREADLE_TOKEN"):
            headers["authorization"] = f"Bearer {checked_token(token)}"
        self._options: dict[str, Any] = {"base_url": self._url, "auth": auth, "headers": headers}
        reset_in_child(self, Connection._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._blocking: httpx2.Client | None = None
        self._by_loop: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}

    def blocking(self) -> httpx2.Client:
        with self._lock:
            if self._blocking is None:
                self._blocking = httpx2.Client(**self._options, limits=_LIMITS)
            return self._blocking

    def on_this_loop(self) -> httpx2.AsyncClient:
        """Return the HTTP client of the running event loop. Each loop needs its own connections."""
        with self._lock:
            if (loop := asyncio.get_running_loop()) not in self._by_loop:
                self._by_loop = {old: each for old, each in self._by_loop.items() if not old.is_closed()}
                self._by_loop[loop] = httpx2.AsyncClient(**self._options, limits=_LIMITS)
            return self._by_loop[loop]

    def close(self) -> None:
        connections, self._blocking = self._blocking, None
        if connections:
            connections.close()

    async def aclose(self) -> None:
        self.close()
        if connections := self._by_loop.pop(asyncio.get_running_loop(), None):
            await connections.aclose()

    def request(
        self, kind: type[T], method: str, path: str, body: object = None, wait: float = 0, **query: Any
    ) -> Op[T]:
        """Send a request, and return its answer as a `kind`, or raise the error that the answer stands for.

        `wait` is how long the server may take on purpose, and is added to the timeout.
        """
        options = {
            "content": None if body is None else encode_body(body),
            "params": {name: value for name, value in query.items() if value is not None},
            "timeout": self._timeout + wait,
        }
        with self.expecting_an_answer(method):
            response: httpx2.Response = yield _Send(self, method, path, options)
        self.raise_if_refused(response)
        if reason := response.headers.get(REASON_HEADER):
            log.info("%s %s changed nothing. %s", method, unquote(path), reason)
        return parse_answer(response.content, kind, response.status_code)

    def have_ended(self, ids: list[str]) -> Op[list[bool]]:
        """Say of each job whether it has finished or is gone. It asks in several requests, to keep each URL short."""
        ended, at_once = set[str](), max(1, _LONGEST_QUERY // max(len(f"&id={escape(id)}") for id in ids))
        for at in range(0, len(ids), at_once):
            ended.update(
                (yield from self.request(list[str], "GET", "/api/v1/ended", id=ids[at : at + at_once]))
            )
        return [id in ended for id in ids]

    def stream(self, path: str, **query: Any) -> "EventReader":
        """Return a reader of an event stream. The request is sent when the first event is asked for."""
        return EventReader(_Send(self, "GET", path, {"params": query, "timeout": self._timeout + KEEP_ALIVE}))

    @contextmanager
    def expecting_an_answer(self, method: str) -> Iterator[None]:
        """Turn a failure of the connection into the library's error for it."""
        try:
            yield
        except httpx2.RequestError as error:
            harmless = method == "GET" or isinstance(error, _NEVER_SENT)
            raise self._no_answer(str(error) or type(error).__name__, harmless) from error

    def raise_if_refused(self, response: httpx2.Response) -> None:
        status = response.status_code
        if status in _FROM_A_GATEWAY and ERROR_HEADER not in response.headers:
            why = f"a proxy says {status} {response.reason_phrase}"
            raise self._no_answer(why, response.request.method == "GET")
        if not response.is_success:
            raise _error_in(response)

    def _no_answer(self, why: str, harmless: bool) -> errors.StoreUnavailable:
        """Make the error for a request that got no answer. `harmless` means that it cannot have changed anything."""
        kind = errors.StoreUnavailable if harmless else errors.OutcomeUnknown
        return kind(f"The server at {self._url.netloc.decode()} did not answer: {why}")

    def changed(self, method: str, path: str, body: object = None, **query: Any) -> Op[int]:
        return (yield from self.request(Changed, method, path, body, **query)).changed

    def any_changed(self, method: str, path: str, body: object = None, **query: Any) -> Op[bool]:
        return bool((yield from self.changed(method, path, body, **query)))


class NamedResource:
    """The base of the handles on things that the server knows by name. `_collection` is the path above them."""

    _collection: str

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._path = f"{self._collection}/{escape(name)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class _Send(msgspec.Struct):
    """The step of an operation that sends one request."""

    connection: Connection
    method: str
    path: str
    options: dict[str, Any]

    def run(self) -> httpx2.Response:
        return self.connection.blocking().request(self.method, self.path, **self.options)

    async def arun(self) -> httpx2.Response:
        return await self.connection.on_this_loop().request(self.method, self.path, **self.options)

    def texts(self) -> Iterator[str]:
        request = self.connection.blocking().stream(self.method, self.path, **self.options)
        with self.connection.expecting_an_answer(self.method), request as response:
            if not _is_event_stream(response):
                response.read()
                self._refuse(response)
            yield from response.iter_text()

    async def atexts(self) -> AsyncIterator[str]:
        with self.connection.expecting_an_answer(self.method):
            async with self.connection.on_this_loop().stream(
                self.method, self.path, **self.options
            ) as response:
                if not _is_event_stream(response):
                    await response.aread()
                    self._refuse(response)
                async for text in response.aiter_text():
                    yield text

    def _refuse(self, response: httpx2.Response) -> NoReturn:
        self.connection.raise_if_refused(response)
        raise errors.RequestRefused(
            "The answer is not Treadle's: it is no event stream.", response.status_code
        )


class EventReader:
    """Reads the events of one response. Its connection is closed when the reader is dropped.

    It splits the text itself, because the JSON of a large chunk is longer than httpx2 lets a line be. It is also the
    step that waits for more text. To a caller that changes between blocking and asyncio, the stream looks closed.
    """

    def __init__(self, send: _Send) -> None:
        self._send = send
        self._texts: Iterator[str] | AsyncIterator[str] | None = None
        self._unread: deque[str] = deque()
        self._partial = ""

    def read(self) -> Op[dict[str, str] | None]:
        """Return the fields of the next event, or None once the stream has closed. A comment has no `event` field."""
        while not self._unread:
            if (text := (yield self)) is None:
                return None
            *whole, self._partial = (self._partial + text).split("\n\n")
            self._unread += whole
        return dict(line.partition(": ")[::2] for line in self._unread.popleft().split("\n"))

    def run(self) -> str | None:
        self._texts = self._texts or self._send.texts()
        return next(self._texts, None) if isinstance(self._texts, Iterator) else None

    async def arun(self) -> str | None:
        self._texts = self._texts or self._send.atexts()
        return await anext(self._texts, None) if isinstance(self._texts, AsyncIterator) else None


def _is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").startswith(EVENT_STREAM)


def parse_answer(text: str | bytes, kind: type[T], status: int = 200) -> T:
    """Read JSON from the server as a `kind`, or raise RequestRefused."""
    try:
        return msgspec.convert(json.loads(text), kind)
    except ValueError as error:
        raise errors.RequestRefused(f"The answer is not Treadle's: {error}", status) from None


def _checked_url(text: str) -> httpx2.URL:
    """Parse a server's URL. The error does not quote the URL, since it may hold a password or a token."""
    with suppress(TypeError, UnicodeError, httpx2.InvalidURL):
        if (url := httpx2.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise errors.InvalidOption(
        "The URL must be one such as http://127.0.0.1:8379 or https://example.com/jobs."
    )


def escape(name: str) -> str:
    """Escape a name for use in a path.

    The first character is always escaped, so that no name can be taken for `..` or for part of a route.
    """
    first = limits.name("A name or id", name)[0]
    return "".join(f"%{byte:02X}" for byte in first.encode()) + quote(name[1:], safe="")


def _error_in(response: httpx2.Response) -> errors.TreadleError:
    try:
        refusal = msgspec.convert(response.json(), Error)
    except ValueError:
        return errors.RequestRefused(
            f"The server answered {response.status_code} {response.reason_phrase}.", response.status_code
        )
    if kind := _RAISED_AS_THEMSELVES.get(response.headers.get(ERROR_HEADER, "")):
        subject = refusal.job_id or refusal.schedule or refusal.error
        return kind(subject, refusal.traceback) if refusal.traceback else kind(subject)
    return errors.RequestRefused(refusal.error, response.status_code)
