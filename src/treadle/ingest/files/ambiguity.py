"""Handles cells that can be read in two ways, such as 01/02/2030, until other cells show which way is meant."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, TypeAlias

from treadle.model.errors import InvalidArguments

Row: TypeAlias = tuple[int, list[str]]


class AmbiguousCell(InvalidArguments):
    """Raised for a cell that cannot be read until later cells show how. `is_settled` says whether they have."""

    def __init__(self, message: str, is_settled: Callable[[], bool]) -> None:
        super().__init__(message)
        self.is_settled = is_settled


class AssumedValue(InvalidArguments):
    """Raised for a cell that most likely means `value`, which is used for now.

    The cell is a fault if `holds` returns false once the whole table has been read.
    """

    def __init__(self, message: str, value: Any, holds: Callable[[], bool]) -> None:
        super().__init__(message)
        self.value = value
        self.holds = holds


class LookaheadRows:
    """A table's rows, with a way to read ahead. Rows that were read ahead wait on disk, so memory stays flat."""

    def __init__(self, rows: Iterator[Row], learn: Callable[[list[str]], None], files: ExitStack) -> None:
        self._rows = rows
        self._learn = learn
        self._files = files
        self._all_seen = False

    def __iter__(self) -> Iterator[Row]:
        while row := next(self._rows, None):
            yield row

    def resolve(
        self, ambiguity: AmbiguousCell, convert: Callable[[str], Any], row: list[str], place: int
    ) -> Any:
        """Read ahead until the ambiguity of a cell is settled, and then convert the cell."""
        if self._all_seen:
            raise ambiguity
        self._learn(row)
        self._read_ahead(ambiguity)
        return convert(row[place])

    def _read_ahead(self, ambiguity: AmbiguousCell) -> None:
        file = self._files.enter_context(tempfile.TemporaryFile("w+", encoding="ascii"))  # noqa: SIM115
        while not ambiguity.is_settled():
            if not (row := next(self._rows, None)):
                self._all_seen = True
                break
            file.write(f"{json.dumps(row)}\n")
            self._learn(row[1])
        file.seek(0)
        self._rows = chain(map(json.loads, file), self._rows)
