"""The file that keeps the latest figures of every row, across runs."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchmarks.environments import HOME
from benchmarks.rows import Row

DEFAULT_PATH = HOME / "results.json"


def load(path: Path) -> list[Row]:
    return msgspec.json.decode(path.read_bytes(), type=list[Row]) if path.exists() else []


def merge(path: Path, row: Row) -> None:
    """The row takes the place of its earlier self, if it has one."""
    _save(path, {each.key: each for each in [*load(path), row]}.values())


def drop_others(path: Path, rows: list[Row]) -> None:
    """These are all that their case gives on their engine, so any other rows of it are stale. They keep their order."""
    cases = {row.key[:3] for row in rows}
    saved = (each for row in load(path) for each in (rows if row.key[:3] in cases else [row]))
    _save(path, {row.key: row for row in saved}.values())


def _save(path: Path, rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(".part")
    part.write_bytes(msgspec.json.format(msgspec.json.encode(list(rows))))
    part.replace(path)
