"""Values as cells of text that are safe to show, and tables of such cells."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from treadle.model.jobs import Progress, State
from treadle.model.text import printable

_STATE_STYLES = {
    State.SCHEDULED: "cyan",
    State.WAITING: "cyan",
    State.PENDING: "yellow",
    State.PROCESSING: "blue",
    State.COMPLETED: "green",
    State.FAILED: "red",
    State.CANCELLED: "dim",
}


class Cell(NamedTuple):
    """Text that is safe to show. Its `style` is a colour, "bold" or "dim"."""

    text: str
    style: str = ""


def cell(value: object, style: str = "") -> Cell:
    """Format any value as a cell, with control characters spelt out and times in the local zone."""
    match value:
        case Cell():
            return value
        case None:
            return Cell("")
        case State():
            return Cell(value.value, _STATE_STYLES[value])
        case datetime():
            return Cell(f"{value.astimezone():%Y-%m-%d %H:%M:%S}", style)
        case int() if not isinstance(value, bool):
            return Cell(f"{value:,}", style)
        case Progress(done, total, message):
            amount = f"{done:,}" if total is None else f"{done:,} of {total:,}"
            return cell(f"{amount} {message or ''}".rstrip(), style)
    return Cell(printable(str(value)), style)


class Table:
    """Rows of cells with the widths of their columns. `str()` gives plain text, with numbers aligned right.

    On a terminal that is too narrow, the `spare` columns are left out, in the order that they are listed.
    """

    def __init__(
        self, headings: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()
    ) -> None:
        from rich.cells import cell_len

        rows = list(rows)
        self.spare = [headings.index(heading) for heading in spare]
        self.numeric = [any(type(row[at]) in (int, float) for row in rows) for at in range(len(headings))]
        self.lines = [[cell(heading, "bold") for heading in headings]] if any(headings) else []
        self.lines += [list(map(cell, row)) for row in rows]
        self._sizes = [[cell_len(each.text) for each in line] for line in self.lines]
        self.widths = [max((sizes[at] for sizes in self._sizes), default=0) for at in range(len(headings))]

    def __str__(self) -> str:
        return "\n".join(
            "  ".join(
                " " * (width - size) + each.text if numeric else each.text + " " * (width - size)
                for each, size, width, numeric in zip(line, sizes, self.widths, self.numeric, strict=True)
            ).rstrip()
            for line, sizes in zip(self.lines, self._sizes, strict=True)
        )
