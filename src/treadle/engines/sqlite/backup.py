"""Copies a database that is in use."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import apsw

from treadle.engines.sqlite.database import Database
from treadle.model.errors import InvalidOption, StoreError


def back_up(database: Database, target: Path, *, replace: bool = False) -> None:
    """Copy the whole database to `target`, as it was at one moment, without holding up writers.

    The copy appears complete or not at all.
    """
    assert database.path
    if target.is_dir():
        raise InvalidOption(f"{target} is a folder. Name a file in it.")
    if target.resolve() in [Path(f"{database.path.resolve()}{end}") for end in ("", "-wal", "-shm")]:
        raise InvalidOption(f"{target} is the database itself. Name another file.")
    if Path(f"{target}-wal").exists():
        raise InvalidOption(f"{target} has a write-ahead log, so it may be in use. Name another file.")
    if target.exists() and not replace:
        raise InvalidOption(f"{target} exists. Name another file, or add --force to replace it.")
    try:
        with tempfile.TemporaryDirectory(prefix=f"{target.name}.", dir=target.parent) as folder:
            database.reader.use(_copy, partial := Path(folder, target.name))
            shutil.copymode(database.path, partial)
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            partial.replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {target}: {error.strerror}.") from None


def _copy(source: apsw.Connection, file: Path) -> None:
    try:
        with closing(apsw.Connection(str(file))) as copy, copy.backup("main", source, "main") as backup:
            backup.step()  # One step copies it all, since a write between steps would restart the copy.
    except apsw.FullError:
        raise StoreError("The backup's disk is full.") from None
