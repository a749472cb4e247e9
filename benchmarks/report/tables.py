"""A section's rows as Markdown, with the engines side by side."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence

from benchmarks.harness import times
from benchmarks.rows import Row

ENGINE_NAMES = {
    "redis": "Redis",
    "sqlite": "SQLite",
    "postgres": "PostgreSQL",
    "memory": "memory",
    "": "Treadle",
}
FIXED = ("limit", "goal")  # what these rows stand beside is a number, not a measurement


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict:
    groups = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def rounded(value: float) -> str:
    """Three significant digits, which is all that a timing holds."""
    short = float(f"{value:.3g}")
    return f"{short:,.0f}" if short >= 100 else f"{short:g}"


def section_table(name: str, rows: list[Row]) -> str:
    if name == "interfaces":
        by_engine = grouped(rows, lambda row: row.engine)
        return "\n\n".join(_by_interface(by_engine[engine]) for engine in ENGINE_NAMES if engine in by_engine)
    return _by_engine(rows)


def _by_engine(rows: list[Row]) -> str:
    """A row with no engine goes in the first column."""
    engines = [engine for engine in ENGINE_NAMES if engine and any(row.engine == engine for row in rows)] or [
        ""
    ]
    mixed = len({row.interface for row in rows}) > 1
    notes = {note: n for n, note in enumerate(dict.fromkeys(filter(None, map(_note, rows))), 1)}
    lines = []
    for (what, interface), alike in grouped(rows, lambda row: (row.what, row.interface)).items():
        found = {row.engine or engines[0]: row for row in alike}
        cells = [_cell(found[engine], notes) if engine in found else "" for engine in engines]
        label = f"{what} ({interface})" if mixed and interface not in ("", "sync") else what
        lines.append([_text(label), *cells])
    parts = [_markdown(["", *map(ENGINE_NAMES.get, engines)], lines)]
    if peers := sorted({peer for row in rows for peer in row.peers}):
        parts.append(f"Each ratio is to the best of: {', '.join(peers)}.")
    if notes:
        parts.append("\n".join(f"{number}. {_text(note)}" for note, number in notes.items()))
    return "\n\n".join(parts)


def _by_interface(rows: list[Row]) -> str:
    """One engine's features through each interface. The last line names the baselines."""
    columns = grouped(rows, lambda row: row.interface or "sync")
    lines = []
    for what, alike in grouped(rows, lambda row: row.what).items():
        found = {row.interface or "sync": _figures(row) for row in alike}
        lines.append(
            [_text(what.removesuffix(", calls/s")), *(found.get(interface, "") for interface in columns)]
        )
    baselines = (" or ".join(sorted({row.against for row in column})) for column in columns.values())
    return _markdown(
        [f"{ENGINE_NAMES[rows[0].engine]}, calls/s", *columns], [*lines, ["*beside*", *map(_text, baselines)]]
    )


def _figures(row: Row, beside: str = "") -> str:
    if row.ours is None:
        return "failed" if row.failed else "not measured"
    if row.ratio is None or row.against in FIXED:
        return rounded(row.ours) + row.plus_or_minus
    return f"{rounded(row.ours)}{row.plus_or_minus} ({f'{times(row.ratio)} {beside}'.strip()})"


def _cell(row: Row, notes: dict[str, int]) -> str:
    """In bold if a peer is better."""
    cell = _figures(row, _text(re.sub(r" \d+\.\S+$", "", row.against)))
    if row.failed or row.loses:
        cell = f"**{cell}**"
    return f"{cell}<sup>{notes[note]}</sup>" if (note := _note(row)) else cell


def _note(row: Row) -> str:
    return "; ".join(filter(None, [row.bound and row.loses and f"bound by {row.bound}", row.note]))


def _text(text: str) -> str:
    return re.sub(r"[\\|*<\[`]", r"\\\g<0>", text)


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])
