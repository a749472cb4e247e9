"""Checks a PostgreSQL URL. libpq reads all of it but the options that are Treadle's own."""

import math
import re
from typing import Any
from urllib.parse import parse_qsl

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from treadle.engines.urls import redact, timeout_of
from treadle.model import limits
from treadle.model.errors import InvalidOption

DEFAULT_TIMEOUT = 10.0
DEFAULT_CONNECTIONS = 3

_OWN_OPTIONS = ("timeout", "connections")


class Settings:
    """Where a database is, how long a call to it may take, and how many connections a process may hold."""

    def __init__(self, url: str) -> None:
        self.address = redact(url)
        # SQLAlchemy's URLs name a driver after the scheme.
        location, _, query = re.sub(r"^\w+(\+\w+)?://", "postgresql://", url).partition("?")
        options = {name: value for name, value in parse_qsl(query, True) if name in _OWN_OPTIONS}
        self.timeout = timeout_of(options, DEFAULT_TIMEOUT)
        connections = options.get("connections", str(DEFAULT_CONNECTIONS))
        self.connections = limits.whole(
            "The URL's connections", int(connections) if connections.isdecimal() else connections, 3, 1000
        )
        others = "&".join(part for part in query.split("&") if part.partition("=")[0] not in _OWN_OPTIONS)
        self.parameters: dict[str, Any] = {
            "application_name": "treadle",
            "connect_timeout": math.ceil(self.timeout / 2),
            "target_session_attrs": "read-write",
            **self._parse(location, others),
            "client_encoding": "UTF8",
        }

    def _parse(self, location: str, query: str) -> dict[str, Any]:
        """Return libpq's parameters. A URL that is malformed is not quoted, since any part may be the password."""
        try:
            parameters = conninfo_to_dict(f"{location}?{query}" if query else location)
        except ProgrammingError:
            parameters = None
        if parameters is None or re.search(r"//.*[/@].*@", location) or re.match("[^=]*@", query):
            raise InvalidOption(
                "That is not a valid PostgreSQL URL. Percent-encode any password. "
                f"Its options can be those of libpq, such as sslmode, and {' and '.join(_OWN_OPTIONS)}."
            )
        return parameters
