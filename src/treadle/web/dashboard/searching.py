"""Works out what someone meant by the text that they typed or pasted into a search."""

import re
from collections.abc import Callable


def trimmed(typed: str, exists: Callable[[str], object]) -> str:
    """Drop the spaces that came along with a pasted name, unless something has exactly that name."""
    name = typed.strip()
    return typed if name == typed or exists(typed) else name


def key_pattern(typed: str) -> str:
    """Return the glob for a search of the store. Text with no `*` or `?` is a prefix, even if it has brackets."""
    text = typed.strip()
    return text if {*text} & {*"*?"} else re.sub(r"[\[\\]", r"\\\g<0>", text) + "*"
