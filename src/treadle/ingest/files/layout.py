"""The options that describe a file's format, and the collection of faults that are found in the file."""

from typing import Literal, NoReturn

from msgspec import Struct

from treadle.model import limits
from treadle.model.errors import UnreadableFile

_MOST_FAULTS = 20


class Layout(Struct, frozen=True):
    """The user's options for reading a file. An option that is None is detected from the file."""

    format: Literal["csv", "tsv", "jsonl"] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    ignore_extra: bool = False

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n '):
            raise limits.refuse(
                "The delimiter", "one character other than a quote or a space", self.delimiter
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise limits.refuse("The encoding", "a name such as cp1252 or utf-16", self.encoding) from None


class Faults:
    """Collects a file's faults, so that one run can report several of them."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._found: list[tuple[int, str]] = []

    def add(self, line: int, column: str | None, reason: object) -> None:
        where = f"line {line}" if column is None else f"line {line}, column {column}"
        self._found.append((line, f"{self._file}, {where}: {str(reason).rstrip('.')}."))
        if len(self._found) == _MOST_FAULTS:
            self._raise(f"The first {_MOST_FAULTS} faults are above.")

    def stop(self, line: int, column: str | None, reason: object) -> NoReturn:
        """Add a fault that makes the rest of the file unreadable, and raise all the faults so far."""
        self.add(line, column, reason)
        self._raise()

    def raise_any(self) -> None:
        if self._found:
            self._raise()

    def _raise(self, summary: str = "") -> NoReturn:
        if len(self._found) == 1:
            raise UnreadableFile(f"{self._found[0][1]} Nothing was enqueued.") from None
        error = UnreadableFile(f"{summary or f'There are {len(self._found)} faults.'} Nothing was enqueued.")
        error.add_note("\n".join(text for _, text in sorted(self._found, key=lambda fault: fault[0])))
        raise error from None
