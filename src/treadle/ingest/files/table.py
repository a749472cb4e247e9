"""CSV and TSV, as programs and spreadsheets save them."""

import csv
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from treadle.ingest.files.ambiguity import AmbiguousCell, AssumedValue, LookaheadRows, Row
from treadle.ingest.files.cells import USE_DEFAULT, Cells, Converter
from treadle.ingest.files.layout import Faults, Layout
from treadle.ingest.files.parameters import Parameters
from treadle.ingest.files.totals import Totals
from treadle.model.errors import InvalidArguments, UnstorableValue
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.tasks.calls import Call

_HEADER_WITHIN = 50


class _Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]

    def label(self, index: int) -> str:
        heading = self.headings[index].strip() if index < len(self.headings) else ""
        return f"{index + 1} ({heading[:60]})" if heading else str(index + 1)


class _Column(NamedTuple):
    place: int
    name: str
    convert: Converter


def calls_in_table(
    lines: Iterator[str], delimiters: str, parameters: Parameters, layout: Layout, faults: Faults
) -> Iterator[Call[Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    head = list(islice(lines, _HEADER_WITHIN))
    header = _find_header(head, delimiters, parameters, faults)
    cells = Cells(layout, header.delimiter)
    columns = _columns(header, parameters, cells, layout, faults)

    def learn(row: list[str]) -> None:
        for place, _, convert in columns:
            with suppress(InvalidArguments):  # it is reported when the row's turn comes
                convert(row[place])

    assumed = None
    with ExitStack() as files:
        rows = LookaheadRows(_rows(chain(head[header.line :], lines), header, layout, faults), learn, files)
        for line, row in rows:
            values, sound = {}, True
            for place, name, convert in columns:
                try:
                    try:
                        value = convert(row[place])
                    except AmbiguousCell as ambiguity:
                        value = rows.resolve(ambiguity, convert, row, place)
                    except AssumedValue as assumption:
                        value = assumption.value
                        assumed = assumed or (line, header.label(place), assumption)
                    if value is not USE_DEFAULT:
                        values[name] = value
                except InvalidArguments as error:
                    sound = False
                    faults.add(line, header.label(place), error)
            if sound:
                try:
                    args, keywords = parameters.arranged(values)
                    yield parameters.task.prepare(*args, **keywords)
                except (InvalidArguments, UnstorableValue) as error:
                    faults.add(line, None, error)
    if assumed and not assumed[2].holds():
        faults.add(*assumed)


def _find_header(head: Sequence[str], delimiters: str, parameters: Parameters, faults: Faults) -> _Header:
    """Find the header, which is the first line that names the most parameters. Lines above it are ignored."""
    candidates = []
    for line, text in enumerate(head, 1):
        for delimiter in delimiters if text.strip(f'{delimiters}" \n') else ():
            with suppress(csv.Error):
                candidates.append(_Header(line, delimiter, next(csv.reader([text], delimiter=delimiter))))

    def merit(header: _Header) -> tuple[int, int, int]:
        named = {parameters.match(each.strip(' "')) for each in header.headings} - {None}
        return len(named), -header.line, len(header.headings)

    best = max(candidates, key=merit, default=None)
    if best is None or not (merit(best)[0] or parameters.rest):
        wanted = ", ".join(parameters.named) or "it has none"
        faults.stop(1, None, f"no header names the parameters of {parameters.task.name} ({wanted})")
    return best


def _columns(
    header: _Header, parameters: Parameters, cells: Cells, layout: Layout, faults: Faults
) -> list[_Column]:
    columns: dict[str, _Column] = {}
    for place, heading in enumerate(each.strip(' "') for each in header.headings):
        try:
            if heading.strip() and (name := parameters.name_for(heading, columns, layout.ignore_extra)):
                target = parameters.input_for(name)
                columns[name] = _Column(place, name, cells.converter(target.hint, not target.required))
        except InvalidArguments as error:
            faults.add(header.line, header.label(place), error)
    if missing := parameters.missing(columns):
        faults.add(header.line, None, f"the header has no column for {', '.join(missing)}")
    faults.raise_any()
    return list(columns.values())


def _rows(lines: Iterator[str], header: _Header, layout: Layout, faults: Faults) -> Iterator[Row]:
    """Yield each row that is not blank and fits the header, with the number of the line on which it starts."""
    headings = header.headings
    named = [place for place, heading in enumerate(headings) if heading.strip()]
    unnamed = [] if layout.ignore_extra else [place for place in range(len(headings)) if place not in named]
    # Spaces around the headings show that spaces in this file are layout. Elsewhere they are data.
    padded = all(headings[place] != headings[place].strip() for place in named[1:] or named)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=padded, strict=True)
    repeated = [each.strip() for each in headings] if padded else headings
    following, totals, last = header.line + 1, Totals(), None
    try:
        for row in reader:
            line, following = following, header.line + reader.line_num + 1
            if padded:
                row = [cell.strip() for cell in row]
            if not "".join(row).strip() or (row == repeated and len(named) > 1):
                continue
            last = line, row
            if totals.is_labelled(row):
                faults.add(line, None, _totals_fault(row, header))
                continue
            if len(row) != len(headings) or unnamed:
                if len(row) <= named[-1]:
                    faults.add(line, header.label(len(row)), "the row ends before this column")
                    continue
                outside = chain(unnamed, range(len(headings), len(row)))
                if stray := [place for place in outside if place < len(row) and row[place].strip()]:
                    advice = f"If {header.delimiter!r} belongs in a value, quote the value"
                    shown = reprlib.repr(row[stray[0]])
                    faults.add(line, header.label(stray[0]), f"{shown} has no heading. {advice}")
                    continue
            yield line, row
    except csv.Error as error:
        faults.stop(following, None, f"a quote is stray or never closed, or a cell is over 16 MiB ({error})")
    if last and totals.ends_in_totals():
        faults.add(last[0], None, _totals_fault(last[1], header))


def _totals_fault(row: list[str], header: _Header) -> str:
    shown = header.delimiter.join(row)[:80]
    return f"{shown!r} looks like a totals row. Remove it, or if it is a real row, enqueue it by itself"
