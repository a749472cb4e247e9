"""Draws tables and progress bars on a terminal. It needs Rich, which is slow to load, so import it only to draw."""

import sys

import rich.table
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from treadle.cli.framework.tables import Table

_LEAST_TO_WRAP_IN = 30


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def fitted(table: Table, width: int, lines: int | None = None) -> rich.table.Table:
    """Build a Rich table for this width, leaving out the spare columns that do not fit.

    The last column wraps. If `lines` is given, only that many lines are shown, and long cells are cut instead.
    """
    kept = list(range(len(table.widths)))

    def needed() -> int:
        *others, last = (table.widths[at] for at in kept)
        return sum(others) + 2 * len(others) + min(last, _LEAST_TO_WRAP_IN)

    for at in table.spare:
        if needed() > width:
            kept.remove(at)
    built = rich.table.Table(box=None, pad_edge=False, show_header=False)
    if lines is None and needed() > width:
        built.width = needed()
    for at in kept:
        wraps = lines is None and at == kept[-1]
        built.add_column(
            justify="right" if table.numeric[at] else "left",
            no_wrap=not wraps,
            overflow="fold" if wraps else "ellipsis",
        )
    if lines is not None and len(kept) > 1:  # Rich would narrow every column for a long last one
        built.columns[-1].max_width = max(_LEAST_TO_WRAP_IN, width - needed() + _LEAST_TO_WRAP_IN)
    for line in table.lines[:lines]:
        built.add_row(*(Text(*line[at]) for at in kept))
    return built


def show(table: Table) -> None:
    screen = console()
    built = fitted(table, screen.width)
    screen.width = built.width or screen.width
    screen.print(built)


def progress(*amounts: ProgressColumn) -> Progress:
    """Make progress bars that show on stderr if it is a terminal.

    `amounts` are the columns after each bar. By default there is one, which shows the task's `detail` field.
    """
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *(amounts or [TextColumn("{task.fields[detail]}", markup=False)]),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),  # Rich would move what is printed meanwhile to stderr
    )
