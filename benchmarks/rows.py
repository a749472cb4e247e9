"""A row of the table: Treadle's figure beside another, and how the two are judged."""

from collections.abc import Iterable

from msgspec import Struct

from benchmarks.harness import figure, print_table, times

HEADER = ("", "interface", "engine", "Treadle", "beside", "", "ratio", "target", "")
TEXT_COLUMNS = (0, 1, 2, 4, 8)
COPYING, ROUND_TRIP, DISK_SYNC = "copying a value", "one round trip", "one disk sync"


class Row(Struct, omit_defaults=True):
    """`ours / theirs` should reach `target`, or with `at_most` stay within it. A figure of None was not measured.

    A row with a `bound` is limited by something that no design avoids, so falling short there is no miss.
    """

    what: str
    ours: float | None
    against: str = ""
    theirs: float | None = None
    target: float | None = None
    at_most: bool = False
    interface: str = "sync"
    bound: str = ""
    note: str = ""
    peers: dict[str, float] = {}  # every peer that was measured, not only the best
    spread: float | None = None  # half the range of Treadle's rounds, as a share of their median
    failed: bool = False
    section: str = ""
    case: str = ""
    engine: str = ""

    @classmethod
    def limit(cls, what: str, ours: float | None, limit: float, interface: str = "sync") -> "Row":
        return cls(what, ours, "limit", limit, 1, at_most=True, interface=interface)

    @property
    def key(self) -> tuple[str, ...]:
        return self.section, self.case, self.engine, self.what, self.interface

    @property
    def ratio(self) -> float | None:
        return None if self.ours is None or not self.theirs else self.ours / self.theirs

    @property
    def advantage(self) -> float:
        """The ratio, turned so that it is above 1 where Treadle is the better, whether that means more or less."""
        return 1 / self.ratio if self.at_most else self.ratio

    @property
    def loses(self) -> bool:
        """Whether the best peer is ahead, by enough to show in a printed ratio."""
        return bool(self.peers and self.ratio) and round(self.advantage, 2) < 1

    @property
    def plus_or_minus(self) -> str:
        return "" if self.spread is None else f" ±{self.spread:.0%}"

    @property
    def falls_short(self) -> bool:
        if self.target is None or self.ratio is None:
            return False
        return self.ratio > self.target if self.at_most else self.ratio < self.target

    @property
    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        if self.target is None:
            return ""
        if self.ratio is None:
            return "not compared"
        if self.bound:
            return f"{'behind' if self.falls_short else 'met'}, bound by {self.bound}"
        return "MISSED" if self.falls_short else "met"

    def cells(self) -> list[str]:
        ratio = "-" if self.ratio is None else times(self.ratio)
        target = "" if self.target is None else f"{'<=' if self.at_most else '>='} {self.target:g}x"
        figures = figure(self.ours) + self.plus_or_minus, self.against, figure(self.theirs)
        return [self.what, self.interface, self.engine, *figures, ratio, target, self.verdict]


def footnoted(rows: Iterable[Row]) -> tuple[list[list[str]], list[str]]:
    """The rows' cells, and the notes that they point to. Rows with the same note share its number."""
    lines, numbers = [], {}
    for row in rows:
        lines.append(row.cells())
        if row.note:
            lines[-1][0] += f" [{numbers.setdefault(row.note, len(numbers) + 1)}]"
    return lines, [f"[{number}] {note}" for note, number in numbers.items()]


def print_rows(rows: Iterable[Row]) -> None:
    lines, notes = footnoted(rows)
    print_table(HEADER, lines, TEXT_COLUMNS)
    for note in notes:
        print(note)
