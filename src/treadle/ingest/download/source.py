"""Requests for one URL: credentials, redirects, and which failures are worth another try."""

import asyncio
import base64
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from typing import Self

import httpx2

from treadle.ingest.download.ranges import http_date
from treadle.ingest.download.redaction import reason_for, redacted, unlogged
from treadle.model.errors import DownloadFailed, InvalidOption

log = logging.getLogger("treadle")

MAX_REDIRECTS = 20
MAX_RETRY_AFTER = 300
RETRIED_STATUSES = {408, 425, 429, 500, 502, 503, 504}
RETRIED_ERRORS = (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ProxyError)
OWN_HEADERS = {"accept-encoding", "range", "if-range"}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class TransientError(Exception):
    """A failure that is worth another try."""

    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


class HttpResource:
    """Sends the requests for one URL, and keeps its credentials from other hosts and out of errors."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        address = _checked_url(url)
        self._headers = _checked_headers(headers)
        if address.userinfo:  # as a header, it follows redirects on the same server
            login = base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
            self._headers.setdefault("Authorization", f"Basic {login}")
        self.url = address.copy_with(userinfo=b"", fragment=None)
        self._timeout = timeout

    async def __aenter__(self) -> Self:
        self._client = await asyncio.to_thread(  # loading certificates would block the loop
            httpx2.AsyncClient,
            headers={"Accept-Encoding": "identity"},  # ranges count encoded bytes
            timeout=self._timeout,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    def failure(self, reason: str, status: int | None = None) -> DownloadFailed:
        return DownloadFailed(f"Could not download {redacted(self.url)}: {reason}.", status)

    @contextlib.asynccontextmanager
    async def get(self, range_headers: Mapping[str, str]) -> AsyncIterator[httpx2.Response]:
        """Yield a 200 response, or any answer to a range. Errors while reading it are translated too."""
        expected = (200, 206, 412, 416) if range_headers else (200,)
        try:
            async with contextlib.aclosing(await self._follow(range_headers)) as response:
                status = response.status_code
                reason = f"the server answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
                if status in RETRIED_STATUSES:
                    raise TransientError(reason, status, _retry_after(response.headers))
                if status not in expected:
                    raise self.failure(reason, status)
                yield response
        except (httpx2.RequestError, ssl.SSLError) as error:
            # The client's errors are left out of the traceback, since they may quote a secret.
            if isinstance(error, (*RETRIED_ERRORS, ssl.SSLError)) and not _bad_certificate(error):
                raise TransientError(reason_for(error)) from None
            raise self.failure(reason_for(error)) from None

    async def _follow(self, range_headers: Mapping[str, str]) -> httpx2.Response:
        """Send a request and follow its redirects.

        The HTTP client's own redirects are not used, since they read each body into memory and pass API keys to
        other hosts.
        """
        url = self.url
        for _ in range(MAX_REDIRECTS + 1):
            headers = {**(self._headers if self._trusts(url) else {}), **range_headers}
            request = self._client.build_request("GET", url, headers=headers)
            with unlogged():
                response = await self._client.send(request, stream=True)
            log.debug("GET %s answered %d", redacted(url), response.status_code)
            if response.next_request is None:
                return response
            await response.aclose()
            previous, url = url, response.next_request.url
            if not _fetchable(url) or (previous.scheme, url.scheme) == ("https", "http"):
                raise self.failure(f"it redirects to {redacted(url)}, which is not safe to follow")
        raise self.failure(f"it redirects more than {MAX_REDIRECTS} times")

    def _trusts(self, url: httpx2.URL) -> bool:
        """Return whether a URL is on the original server, perhaps moved from http to https on the standard ports."""
        return (url.host, url.port) == (self.url.host, self.url.port)


def _fetchable(url: httpx2.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 2**16


def _checked_url(url: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, TypeError, UnicodeError):
        if _fetchable(address := httpx2.URL(url)):
            return address
    # The URL is not shown, since it may hold a password.
    raise InvalidOption("url must be a valid http:// or https:// address.")


def _checked_headers(headers: Mapping[str, str]) -> httpx2.Headers:
    if not isinstance(headers, Mapping):
        raise InvalidOption(f"headers must be a mapping, not a {type(headers).__name__}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            # The name is not shown, since the usual mistake is to put the value in it.
            raise InvalidOption("A header's name must be one word such as X-Api-Key, with no colon or space.")
        if name.lower() in OWN_HEADERS:
            raise InvalidOption(f"The {name} header cannot be given, since Treadle sets it.")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise InvalidOption(f"The {name} header must be one line of ASCII text.")
    return httpx2.Headers({name: value.strip() for name, value in headers.items()})


def _bad_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _retry_after(headers: Mapping[str, str]) -> float:
    text = headers.get("retry-after", "")
    if text.isdecimal():
        return min(float(text), MAX_RETRY_AFTER)
    now = http_date(headers.get("date", "")) or datetime.now(UTC)  # the server's clock may differ from ours
    return min(((http_date(text) or now) - now).total_seconds(), MAX_RETRY_AFTER)
