"""Everything that commands print. Users' text is shown as text, never as markup or terminal escapes."""

import json
import reprlib
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from treadle.codec.jsonable import jsonable
from treadle.model.jobs import State
from treadle.model.text import printable, printable_lines

_UNLIMITED = 1_000_000
_LEAST_TO_WRAP_IN = 30
_STATE_STYLES = {
    State.SCHEDULED: "cyan",
    State.WAITING: "cyan",
    State.PENDING: "yellow",
    State.PROCESSING: "blue",
    State.COMPLETED: "green",
    State.FAILED: "red",
    State.CANCELLED: "dim",
}


def console(*, stderr: bool = False) -> Console:
    """Into a pipe or a file, lines are never wrapped or cut."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def cell(value: object, style: str = "") -> Text:
    """Any value, fit to show. Times are local."""
    match value:
        case Text():
            return value
        case None:
            return Text()
        case State():
            return Text(value, _STATE_STYLES[value])
        case datetime():
            return Text(f"{value.astimezone():%Y-%m-%d %H:%M:%S}", style)
        case int() if not isinstance(value, bool):
            return Text(f"{value:,}", style)
    return Text(printable(str(value)), style)


def say(line: str, style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(cell(line, style), soft_wrap=True)


def say_lines(text: str, style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(printable_lines(text.rstrip("\n")), style), soft_wrap=True)


def note(line: str) -> None:
    """A remark for the person, kept out of what a pipe reads."""
    say(line, "dim", stderr=True)


def show_error(error: Exception) -> None:
    for detail in getattr(error, "__notes__", ()):
        say_lines(detail, stderr=True)
    say(f"Error: {error}", "red", stderr=True)


def show_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2 if sys.stdout.isatty() else None), flush=True)


def _holds_numbers(rows: Sequence[Sequence[object]], index: int) -> bool:
    return any(type(row[index]) in (int, float) for row in rows)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Columns of numbers are set to the right. Only the last column wraps."""
    rows = list(rows)
    built = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for index, heading in enumerate(headings):
        justify: JustifyMethod = "right" if _holds_numbers(rows, index) else "left"
        built.add_column(cell(heading), justify=justify, no_wrap=index < len(headings) - 1, overflow="fold")
    for row in rows:
        built.add_row(*map(cell, row))
    return built


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()) -> None:
    """A narrow terminal loses the `spare` columns, first to last. Nothing else is ever cut."""
    rows, screen = list(rows), console()
    texts = [[cell(value).plain for value in row] for row in ([headings, *rows] if any(headings) else rows)]
    widths = {index: max(map(cell_len, column)) for index, column in enumerate(zip(*texts, strict=True))}
    if not sys.stdout.isatty():  # Rich would take a millisecond a row
        right = [_holds_numbers(rows, index) for index in widths]
        for line in texts:
            gaps = [" " * (widths[index] - cell_len(text)) for index, text in enumerate(line)]
            padded = zip(line, gaps, right, strict=True)
            print("  ".join(gap + text if flush else text + gap for text, gap, flush in padded).rstrip())
        sys.stdout.flush()
        return

    def needed() -> int:
        *others, last = widths.values() or [0]
        return sum(others) + 2 * len(others) + min(last, _LEAST_TO_WRAP_IN)

    for heading in spare:
        if needed() > screen.width:
            del widths[headings.index(heading)]
    screen.width = max(screen.width, needed())
    screen.print(
        table([headings[index] for index in widths], [[row[index] for index in widths] for row in rows])
    )


def show_fields(fields: dict[str, object]) -> None:
    """One thing's names and values, leaving out those that are None."""
    width = max(map(len, fields)) + 2
    shown = [
        Text.assemble((name.ljust(width), "bold"), cell(value))
        for name, value in fields.items()
        if value is not None
    ]
    console().print(Text("\n").join(shown), soft_wrap=True)


def brief(value: object) -> str:
    """The value as Python writes it, cut short where it is large."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = short.maxlong = 400
    short.maxlist = short.maxtuple = short.maxdict = short.maxset = short.maxfrozenset = 20
    short.maxlevel = 3
    try:
        return short.repr(value)
    except ValueError:  # an int with more digits than Python will write
        return short.repr(jsonable(value))


def progress(*amounts: ProgressColumn) -> Progress:
    """Bars on stderr, if that is a terminal. With no `amounts`, each bar shows its `detail` field."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *(amounts or [TextColumn("{task.fields[detail]}", markup=False)]),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
