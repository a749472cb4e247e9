"""Parses the options of a store's URL, and hides its password."""

import re
from collections.abc import Collection
from urllib.parse import parse_qsl

from treadle.model import limits
from treadle.model.errors import InvalidOption


def redact(url: str) -> str:
    """Return the URL with its password hidden. This does not parse the URL, so it also works on a malformed one."""
    url = re.sub(r"(?i)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^(\w[\w+]*:/+)?([^:/@]*:)?.*@", r"\1\2***@", url)


def split_query(url: str) -> tuple[str, str]:
    """Split a SQLite URL into its location and its query, at the last question mark, since a path may hold one."""
    location, mark, query = url.rpartition("?")
    return (location, query) if mark else (url, "")


def options_of(query: str, known: Collection[str]) -> dict[str, str]:
    """Parse a URL's query, and refuse any option that is not `known`."""
    options = dict(parse_qsl(query, keep_blank_values=True))
    if options.keys() - known:
        raise InvalidOption(f"The URL has an unknown option. This store takes: {', '.join(known) or 'none'}.")
    return options


def timeout_of(options: dict[str, str], default: float) -> float:
    try:
        return limits.seconds("timeout", float(options.get("timeout", default)), positive=True)
    except ValueError:
        raise limits.refuse("The URL's timeout", "a number of seconds above 0", options["timeout"]) from None
