"""Loads the Lua scripts."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).with_name("lua")


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    source = _expand(name).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def _expand(name: str) -> str:
    """The file's text, with each `--#include other` line replaced by that file."""
    text = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    return re.sub(r"^--#include (\w+)$", lambda match: _expand(match[1]), text, flags=re.MULTILINE)
