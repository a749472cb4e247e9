"""Converts a table's cells by the task's annotations. A cell that could be read in two ways is refused."""

import re
import reprlib
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from types import NoneType, UnionType
from typing import Any, TypeAlias

from treadle.codec.shapes import Mode, Shapes
from treadle.ingest.files.ambiguity import AmbiguousCell, AssumedValue
from treadle.ingest.files.dates import Dates
from treadle.ingest.files.layout import Layout
from treadle.model.errors import InvalidArguments

Converter: TypeAlias = Callable[[str], Any]

USE_DEFAULT = object()
_TRUTHS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(["false", "no", "n", "0"], False)
_SPACES = " \xa0\u202f'\u2019"
_AS_IN_ACCOUNTS = re.compile(r"\((\d.*)\)|(\d.*)-")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?P<group>[{other}{_SPACES}])\d{{3}}((?P=group)\d{{3}})*)"
        rf"(?P<fraction>[{mark}]\d*)?([eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class Numbers:
    """Reads a file's numbers. It learns the decimal mark from them, and requires later numbers to use that mark."""

    def __init__(self, mark: str | None, delimiter: str) -> None:
        self._mark = mark
        self._delimiter = delimiter

    def read(self, build: Converter, text: str) -> Any:
        if text.isdigit() and text.isascii():
            return build(text)
        text = text.replace("\u2212", "-")
        if text[-1] in ")-" and (negative := _AS_IN_ACCOUNTS.fullmatch(text)):
            text = f"-{negative[1] or negative[2]}"
        if self._mark is None and (either := _EITHER_WAY.fullmatch(text)):
            question = f"in {text}, is {either[1]!r} the decimal mark? Give --decimal . or --decimal ,"
            # Spreadsheets save semicolons where the comma is the decimal mark, and 1.234 is then over a thousand.
            if either[1] == "." and self._delimiter != ";":
                raise AssumedValue(question, build(text), lambda: self._mark != ",")
            raise AmbiguousCell(question, lambda: self._mark is not None)
        for mark in self._mark or ".,":
            if form := _FORMS[mark].fullmatch(text):
                group = form["group"] or ""
                if form["fraction"] or group in (".", ","):
                    self._mark = mark
                return build(text.replace(group, "").replace(mark, "."))
        like = (
            f" with the file's decimal mark, {self._mark!r}" if self._mark and re.search("[.,]", text) else ""
        )
        raise InvalidArguments(f"{reprlib.repr(text)} is not a number{like}")


def _whole(text: str) -> int:
    digits, _, fraction = text.partition(".")
    with suppress(ValueError):
        if not fraction.strip("0"):
            return int(digits)
    raise InvalidArguments(f"{reprlib.repr(text)} is not a whole number written out in full")


def _truth(text: str) -> bool:
    if (truth := _TRUTHS.get(text.lower())) is None:
        raise InvalidArguments(f"{reprlib.repr(text)} is not true, false, yes, no, 1 or 0")
    return truth


def _kinds(hint: Any) -> set[Any]:
    """The types that an annotation allows."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return set().union(*map(_kinds, parts))
    if origin is typing.Annotated:
        return _kinds(parts[0])
    return _kinds(hint.__supertype__) if isinstance(hint, typing.NewType) else {origin or hint}


class Cells:
    """Makes the function that converts each column's cells."""

    def __init__(self, layout: Layout, delimiter: str) -> None:
        self._numbers = Numbers(layout.decimal, delimiter)
        self._date_format = layout.date_format

    def converter(self, hint: Any, has_default: bool) -> Converter:
        """Return the function that converts a cell to the type `hint`.

        An empty cell gives the parameter's default if it has one, or else None if that is allowed, or else empty
        text.
        """
        kinds = _kinds(hint)
        is_text = bool(kinds & {str, Any, object})
        parse = str if is_text else self._parser(hint, kinds - {NoneType})

        def convert(cell: str) -> Any:
            if text := cell.strip():
                return cell if is_text else parse(text)
            if has_default:
                return USE_DEFAULT
            if NoneType in kinds or is_text:
                return None if NoneType in kinds else cell
            raise InvalidArguments("the cell is empty, and its parameter has no default")

        return convert

    def _parser(self, hint: Any, kinds: set[Any]) -> Converter:
        builders: dict[Any, Converter] = {int: _whole, float: float, Decimal: Decimal}
        if kinds == {int, float}:
            return partial(self._numbers.read, lambda plain: int(plain) if plain.isdigit() else float(plain))
        if len(kinds) == 1 and (build := builders.get(*kinds)):
            return partial(self._numbers.read, build)
        if kinds in ({date}, {datetime}):
            dates = Dates(self._date_format)
            return dates.day if date in kinds else dates.moment
        fit = Shapes().of(hint).fit
        return _truth if kinds == {bool} else lambda text: fit(text, Mode.TEXT)
