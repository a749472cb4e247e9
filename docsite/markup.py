"""Turns the text of docstrings and help into Markdown."""

import inspect
import re
import textwrap

NOTICE = "<!-- `make reference` writes this page from {source}. Do not edit it by hand. -->"
WIDTH = 120

_CODE = re.compile(r"(`[^`]*`)")
_UNMARKED_CODE = re.compile(r"\$[A-Z_]+|(?<![\w-])--[a-z][\w-]*")


def inline(text: str) -> str:
    """Return text on one line, with variables and flags as code, and with no accidental markup."""
    parts = _CODE.split(" ".join(text.split()))
    parts[::2] = [
        _UNMARKED_CODE.sub(r"`\g<0>`", part).replace("*", r"\*").replace("<", "&lt;") for part in parts[::2]
    ]
    return "".join(parts)


def fill(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), WIDTH, break_long_words=False, break_on_hyphens=False)


def fenced(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def paragraphs(docstring: str | None) -> list[str]:
    """Return a docstring's paragraphs. One that starts with Click's `\\b` mark is a shell example."""
    return [
        fenced("sh", textwrap.dedent(each[2:])) if each.startswith("\b\n") else fill(inline(each))
        for each in inspect.cleandoc(docstring or "").split("\n\n")
        if each
    ]


def link_to(heading: str, page: str = "") -> str:
    """Return a link to a heading that is written as code."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[`{heading}`]({page}#{anchor})"


def document(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
