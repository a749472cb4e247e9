"""Loads the Lua scripts."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treadle.engines import records

_FOLDER = Path(__file__).with_name("lua")

_SCOPE = "--#scope"


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    source = _expand(name).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def _expand(name: str) -> str:
    """The file's text, with each `--#include other` line replaced by that file, and each `$MAX_NAME` by the
    bound of that name in `records`.

    A `--#scope` line puts the rest in a function of its own. Lua makes a closure by searching all the locals
    that are open, so a script that defines many is a fifth quicker in a few short scopes than in one.
    """
    text = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    text = re.sub(r"\$(MAX_\w+)", lambda match: f"{getattr(records, match[1]):d}", text)
    if _SCOPE in text:
        text = text.replace(_SCOPE, "return (function()") + "end)()\n" * text.count(_SCOPE)
    return re.sub(r"^--#include (\w+)$", lambda match: _expand(match[1]), text, flags=re.MULTILINE)
