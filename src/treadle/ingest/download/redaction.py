"""Keeps the secrets of a request out of logs and error messages."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import httpx2

# A filter sees only the records of its own logger, so each of the HTTP client's loggers is named.
_CLIENT_LOGGERS = (
    "httpx2",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpcore2.http2",
    "httpcore2.proxy",
    "httpcore2.socks",
)
_QUOTATION = re.compile(r"""(bytearray\(b|\bb)?['"].*""", re.DOTALL)

_silenced = ContextVar("treadle.http_client_silenced", default=False)

for _name in _CLIENT_LOGGERS:
    logging.getLogger(_name).addFilter(lambda _record: not _silenced.get())


@contextmanager
def unlogged() -> Iterator[None]:
    """Drop the HTTP client's log records in this task only, so that the program's own requests are still logged.

    Those records hold the whole URL, the headers of the response and the password of a SOCKS proxy.
    """
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def redacted(url: httpx2.URL) -> str:
    """Return the URL without the parts that may hold secrets."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def reason_for(error: Exception) -> str:
    """Describe a failed request. Bytes that a protocol error quotes are left out, as they may hold a secret."""
    message = _QUOTATION.sub("", str(error)) if isinstance(error, httpx2.ProtocolError) else str(error)
    return f"{type(error).__name__}: {message}".rstrip(":. ")
