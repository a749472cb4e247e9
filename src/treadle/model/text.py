"""Formats text for people: it makes users' text safe for a terminal, and puts counts and sizes into words."""

import re

MASK = "**********"  # This is shown in place of a secret.
REDACT = "redact"  # The option of a stored job that names the arguments to mask.


def printable(text: str) -> str:
    """Return the text on one line, with control characters spelt out."""
    if text.isprintable():
        return text
    return re.sub(
        r"[^ -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text
    )


def printable_lines(text: str) -> str:
    """Do what `printable` does, but keep line breaks and tabs, as a traceback needs."""
    return re.sub(r"[^\t\n]+", lambda found: printable(found[0]), text)


def memory(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def cut(text: str, most: int) -> str:
    """Return the text in at most `most` characters. If it had to be cut, it ends in "[...]"."""
    return text if len(text) <= most else f"{text[: most - 5]}[...]"
