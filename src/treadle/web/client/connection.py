"""Requests to one server, and the errors that its answers stand for."""

import json
import os
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from treadle.engines.ops import Op
from treadle.model import errors, limits
from treadle.model.limits import Duration
from treadle.web.schemas import ERROR_HEADER, Changed, Error

T = TypeVar("T")

_RAISED_AS_THEMSELVES = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.TreadleError)
}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class Connection:
    def __init__(self, url: str, token: str | None, timeout: Duration) -> None:
        if not isinstance(url, str) or not url.startswith(("http://", "https://")):
            raise errors.InvalidOption("The URL must begin with http:// or https://.")
        token = token or os.environ.get("TREADLE_TOKEN")
        self._url = httpx2.URL(url)
        self._timeout = limits.seconds("timeout", timeout, positive=True)
        self._headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )

    @cached_property
    def _blocking(self) -> httpx2.Client:
        return httpx2.Client(base_url=self._url, headers=self._headers)

    @cached_property
    def _async(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(base_url=self._url, headers=self._headers)

    def close(self) -> None:
        if connections := vars(self).pop("_blocking", None):
            connections.close()

    async def aclose(self) -> None:
        self.close()
        if connections := vars(self).pop("_async", None):
            await connections.aclose()

    def request(
        self, kind: type[T], method: str, path: str, body: object = None, wait: float = 0, **query: Any
    ) -> Op[T]:
        options = {
            "content": None if body is None else _encode(body),
            "params": {name: value for name, value in query.items() if value is not None},
            "timeout": self._timeout + wait,
        }
        try:
            response: httpx2.Response = yield _Send(self, method, path, options)
        except httpx2.TransportError as error:
            harmless = method == "GET" or isinstance(error, _NEVER_SENT)
            raise (errors.StoreUnavailable if harmless else errors.OutcomeUnknown)(
                f"The server at {self._url.netloc.decode()} did not answer: {error or type(error).__name__}"
            ) from error
        if not response.is_success:
            raise _error_in(response)
        try:
            return msgspec.convert(response.json(), kind)
        except ValueError as error:
            raise errors.RequestRefused(
                f"The answer is not Treadle's: {error}", response.status_code
            ) from None

    def changed(self, method: str, path: str, body: object = None, **query: Any) -> Op[int]:
        return (yield from self.request(Changed, method, path, body, **query)).changed

    def any_changed(self, method: str, path: str, body: object = None, **query: Any) -> Op[bool]:
        return bool((yield from self.changed(method, path, body, **query)))


class _Send(msgspec.Struct):
    connection: Connection
    method: str
    path: str
    options: dict[str, Any]

    def run(self) -> httpx2.Response:
        return self.connection._blocking.request(self.method, self.path, **self.options)

    async def arun(self) -> httpx2.Response:
        return await self.connection._async.request(self.method, self.path, **self.options)


def escape(name: str) -> str:
    """The first character is always escaped, so that no name reads as `..` or as a route."""
    first = limits.name("A name or id", name)[0]
    return "".join(f"%{byte:02X}" for byte in first.encode()) + quote(name[1:], safe="")


def _encode(body: object) -> str:
    try:
        return json.dumps(msgspec.to_builtins(body), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.UnstorableValue(f"The value cannot be sent as JSON: {error}") from None


def _error_in(response: httpx2.Response) -> errors.TreadleError:
    try:
        refusal = msgspec.convert(response.json(), Error)
    except ValueError:
        return errors.RequestRefused(
            f"The server answered {response.status_code} {response.reason_phrase}.", response.status_code
        )
    if kind := _RAISED_AS_THEMSELVES.get(response.headers.get(ERROR_HEADER, "")):
        return kind(refusal.job_id or refusal.error)
    return errors.RequestRefused(refusal.error, response.status_code)
