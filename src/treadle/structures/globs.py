"""Key patterns, which mean the same on every engine: `*`, `?`, `[a-z]`, `[^a]`, and a backslash to escape."""

import fnmatch
import re
from collections.abc import Iterable

from treadle.model import limits

_SET_OR_ESCAPE = re.compile(r"\[\^?[^\]]+\]|\\.")


class Glob:
    """A key pattern. An engine finds the keys that start with its `prefix`, and `select` applies the rest of it."""

    def __init__(self, pattern: str) -> None:
        if pattern != "":
            limits.name("pattern", pattern)
        self.prefix = re.split(r"[*?\[\\]", pattern, maxsplit=1)[0]
        self._takes_all = pattern == f"{self.prefix}*"
        # fnmatch's expressions never backtrack over an earlier `*`, so no pattern takes exponential time.
        self._matches = re.compile(fnmatch.translate(_SET_OR_ESCAPE.sub(_for_fnmatch, pattern))).match

    def select(self, keys: list[str]) -> Iterable[str]:
        """Return the keys that match. All of the given keys must start with the prefix."""
        return keys if self._takes_all else filter(self._matches, keys)


def _for_fnmatch(token: re.Match[str]) -> str:
    text = token[0]
    if text[0] == "\\":
        return f"[{text[1]}]" if text[1] in "*?[" else text[1]
    return f"[!{text[2:]}" if text.startswith("[^") else text
