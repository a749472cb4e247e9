"""Finds the totals rows of a table, which must not become jobs."""

import math
import re
from contextlib import suppress
from itertools import zip_longest

_WORDS = (
    r"(?:sub[- ]?|sous[- ]|grand )?total(?:s|e|es|i|t)?|total général|totaal|sum|summe|gesamt(?:summe|betrag)?"
    r"|zwischensumme|ergebnis|summa|suma|soma|razem|celkem|toplam|итого|всего|合计|总计|合計|小計|합계"
)
_LABEL = re.compile(rf"\b(?:{_WORDS})\b", re.IGNORECASE)
_DIGITS = re.compile(r"[^\w-]*(-?\d[\d.,'\s]*?)(?:[.,](\d{1,2}|\d{4,}))?\W*")
_ADDED_AT_ONCE = 64
_ROUNDING = 0.001


class Totals:
    """Keeps running sums of a table's columns, in order to recognise totals rows.

    A label alone proves nothing, since a customer may be called Total. A totals row must also add up the rows above
    it, or leave a cell empty that they all fill.
    """

    def __init__(self) -> None:
        self._count = 0
        self._recent: list[list[str]] = []  # not yet added to the figures below
        self._sums: dict[int, float] = {}
        self._subtotalled: dict[int, float] = {}
        self._largest: dict[int, float] = {}
        self._has_text: set[int] = set()
        self._has_gaps: set[int] = set()

    def is_labelled(self, row: list[str]) -> bool:
        """Return whether the next row is a totals row with a label. Any other row is added to the sums."""
        label = row[0].strip() or next(cell for cell in row if cell.strip())
        if _LABEL.search(label) and (self._count or self._recent):
            self._add_up(len(self._recent))
            adds_up = self._sums_in(row, _ROUNDING)
            only_a_label = _is_only_a_label(label)
            if (adds_up or self._is_sparse(row)) if only_a_label else (adds_up and self._count > 1):
                self._subtotalled = dict(self._sums)
                self._recent.append([])
                return True
        self._recent.append(row)
        if len(self._recent) > _ADDED_AT_ONCE:
            self._add_up(_ADDED_AT_ONCE)
        return False

    def ends_in_totals(self) -> bool:
        """Whether the last row is a totals row on weaker evidence, which counts only at the end of a table."""
        self._add_up(len(self._recent) - 1)
        if not (self._count and self._recent and (row := self._recent[0])):
            return False
        if _is_only_a_label(next(cell for cell in row if cell.strip())):
            numbers = _numbers_in(row)  # the total may be stale, if rows were removed
            return any(numbers.get(place, -math.inf) > most for place, most in self._largest.items())
        # In a short table, sums such as 1 + 2 = 3 come about by chance.
        enough_rows = self._count >= (3 if row[0].strip() else 2)
        return enough_rows and self._is_sparse(row) and self._sums_in(row, 1e-9)

    def _sums_in(self, row: list[str], tolerance: float) -> bool:
        return any(
            number and math.isclose(number, self._sums[place] - start, rel_tol=tolerance)
            for place, number in _numbers_in(row).items()
            if place in self._sums
            for start in (0, self._subtotalled.get(place, 0))
        )

    def _is_sparse(self, row: list[str]) -> bool:
        filled = (self._sums.keys() | self._has_text) - self._has_gaps
        return any(place >= len(row) or not row[place].strip() for place in filled)

    def _add_up(self, count: int) -> None:
        """Add the oldest `count` recent rows to the sums. It works by column, which is far quicker than by cell."""
        rows = list(filter(None, self._recent[:count]))
        del self._recent[:count]
        self._count += len(rows)
        for place, column in enumerate(zip_longest(*rows, fillvalue="")):
            if len(cells := list(filter(str.strip, column))) < len(column):
                self._has_gaps.add(place)
            if not cells or place in self._has_text:
                continue
            try:
                numbers = list(map(_number, cells))
            except ValueError:
                self._has_text.add(place)
                self._sums.pop(place, None)
                self._largest.pop(place, None)
            else:
                self._sums[place] = self._sums.get(place, 0) + sum(numbers)
                self._largest[place] = max(self._largest.get(place, -math.inf), *numbers)


def _is_only_a_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(re.sub(r"\(.*\)", "", cell[:100]).strip(" :*=-")))


def _numbers_in(row: list[str]) -> dict[int, float]:
    numbers = {}
    for place, cell in enumerate(row):
        with suppress(ValueError):
            numbers[place] = _number(cell)
    return numbers


def _number(cell: str) -> float:
    """A rough reading of a number in any style, even in a column of text. It is used only to find totals."""
    try:
        return float(cell)
    except ValueError:
        if len(cell) > 40 or not (found := _DIGITS.fullmatch(cell)):
            raise
    return float(f"{re.sub(r'[^-0-9]', '', found[1])}.{found[2] or 0}")
