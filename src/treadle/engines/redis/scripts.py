"""Loads the Lua scripts in `lua/`.

Files under `lua/lib/` are included by other files. Every other file is a script, which Redis runs atomically.
Redis scripts cannot import each other, so the loader expands three kinds of marker:

- A line `--#include lib/keys` is replaced by that file, unless the script has included the file already. Each file
  includes what it uses, and never relies on the variables of the file that includes it.
- `$NAME` is replaced by the constant of that name in `treadle.engines.records`, and `$FORMAT` by `FORMAT`.
- A line `--#scope` puts the rest of its file in a function of its own. Lua searches all the open locals whenever it
  defines a function, so a script that defines many is a fifth quicker in a few short scopes than in one.
"""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treadle.engines import records

FOLDER = Path(__file__).with_name("lua")
FORMAT = 2
"""The stored format that these scripts read and write. `migrations.py` says how to raise it."""

_SCOPE = "--#scope"


class Script(NamedTuple):
    """A script's full text, and the digest by which EVALSHA calls it."""

    source: bytes
    sha: bytes


@cache
def load(name: str) -> Script:
    """Load a script by its path under `lua/` without the suffix, such as "jobs/insert"."""
    source = _expand(name, set()).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def _expand(name: str, included: set[str]) -> str:
    """Return a file's text with its markers expanded, or nothing if the file is already in `included`."""
    if name in included:
        return ""
    included.add(name)
    text = (FOLDER / f"{name}.lua").read_text(encoding="utf-8").replace("$FORMAT", str(FORMAT))
    text = re.sub(r"\$([A-Z_]+)", lambda match: str(getattr(records, match[1])), text)
    text = text.replace(_SCOPE, "return (function()") + "end)()\n" * text.count(_SCOPE)
    return re.sub(r"^--#include (\S+)$", lambda match: _expand(match[1], included), text, flags=re.MULTILINE)
