"""Everything that commands print. Users' text is shown as text, never as markup or terminal escapes."""

import json
import os
import reprlib
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TextIO

import click

from treadle.cli.framework.tables import Cell, Table, cell
from treadle.codec.jsonable import jsonable
from treadle.model.fleet import LogLine
from treadle.model.text import printable, printable_lines


def duration(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))


def brief(value: object) -> str:
    """Format a value as Python writes it, and shorten it if it is large."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = short.maxlong = 400
    short.maxlist = short.maxtuple = short.maxdict = short.maxset = short.maxfrozenset = 20
    short.maxlevel = 3
    try:
        return short.repr(value)
    except ValueError:  # an int with more digits than Python will write
        return short.repr(jsonable(value))


def _painted(shown: Cell, file: TextIO) -> str:
    text, style = shown
    if not style or not file.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def say(value: object, style: str = "", *, stderr: bool = False) -> None:
    file = sys.stderr if stderr else sys.stdout
    print(_painted(cell(value, style), file), file=file, flush=True)


def note(line: str) -> None:
    """Print a remark for the user on stderr, so that it stays out of what a pipe reads."""
    say(line, "dim", stderr=True)


def say_lines(text: str, *, stderr: bool = False) -> None:
    say(Cell(printable_lines(text)), stderr=stderr)


def show_error(error: Exception | str) -> None:
    for detail in getattr(error, "__notes__", ()):
        say_lines(detail.rstrip("\n"), stderr=True)
    say(f"Error: {error}", "red", stderr=True)


def show_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2 if sys.stdout.isatty() else None), flush=True)


def show_json_line(value: object) -> None:
    """Print JSON on one line, even on a terminal, as one of a series."""
    print(json.dumps(jsonable(value)), flush=True)


def write(text: str) -> None:
    """Print text with its control characters spelt out, and add no line break."""
    print(printable_lines(text), end="", flush=True)


def show_value(value: object, *, as_json: bool = False) -> None:
    """Print text as it is, and any other value as JSON. With `as_json`, text is printed as JSON too."""
    if isinstance(plain := jsonable(value), str) and not as_json:
        say_lines(plain)
    else:
        show_json(plain)


def show_strings(strings: list[str], *, as_json: bool) -> None:
    """Print each string on a line, with control characters spelt out. JSON gives the strings exactly."""
    if as_json:
        show_json(strings)
    elif strings:
        print("\n".join(map(printable, strings)), flush=True)


def show_log(whose: str, lines: list[LogLine], *, as_json: bool) -> None:
    """Print log records. Later lines are indented, so that no message can pass for a record of its own."""
    if as_json:
        show_json(lines)
    elif lines:
        say_lines("\n".join(str(line).rstrip("\n").replace("\n", "\n  ") for line in lines))
    else:
        note(f"{whose} has logged nothing.")


def show_fields(**fields: object) -> None:
    """Print each field's name and value on a line, and leave out the fields that are None."""
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value is not None:
            print(_painted(Cell(name.replace("_", " ").ljust(width), "bold"), sys.stdout), end="")
            say(value)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()) -> None:
    """Print a table. A narrow terminal may lose the `spare` columns, but no other text is ever cut."""
    table = Table(headings, rows, spare)
    if sys.stdout.isatty():
        from treadle.cli.framework import screen

        screen.show(table)
    else:  # Rich would take a millisecond a row
        print(table, flush=True)
