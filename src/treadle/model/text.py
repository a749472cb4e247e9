"""Text to show to people: users' own, made safe for a terminal, and counts in words."""

import re


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out."""
    if text.isprintable():
        return text
    return re.sub(
        r"[^ -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text
    )


def printable_lines(text: str) -> str:
    """`printable`, for text that is meant to have several lines, such as a traceback."""
    return re.sub(r"[^\t\n]+", lambda found: printable(found[0]), text)


def memory(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def cut(text: str, most: int) -> str:
    """The text in at most so many characters. If it had to be cut, its end says so."""
    return text if len(text) <= most else f"{text[: most - 5]}[...]"
