"""Checks the health of a database file and its disk, and copies the file while it is in use."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import apsw

from treadle.engines.admin import Admin
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import WAL_LIMIT, Database, read
from treadle.engines.sqlite.migrations import read_schema
from treadle.engines.sqlite.transfer import SQLiteTransfer
from treadle.model.errors import InvalidOption, StoreError
from treadle.model.findings import Finding

_LITTLE_DISK = 256 * 2**20


class SQLiteAdmin(SQLiteTransfer, Admin):
    def exists(self) -> bool:
        database = self._engine.database
        if not database.path or not database.path.exists():
            return not database.path
        try:
            with closing(apsw.Connection(str(database.path))) as connection:
                connection.set_busy_timeout(round(database.timeout * 1000))
                return scripts.prefix(database.namespace) + "meta" in read_schema(connection)[2]
        except apsw.Error as error:
            raise database.explain(error) from error

    def examine(self) -> Iterator[Finding]:
        database = self._engine.database
        assert database.path
        yield Finding("version", "ok", f"SQLite {apsw.sqlite_lib_version()}")
        damage = database.reader.use(read, "PRAGMA main.quick_check(1)")
        if damage == "ok":
            yield Finding("integrity", "ok", f"no damage in {_megabytes(database.path.stat().st_size)}")
        else:
            yield Finding("integrity", "problem", f"{damage}. Restore the file from a backup.")
        if database.durable.use(read, "PRAGMA synchronous") >= 2:
            yield Finding("persistence", "ok", "every enqueue is synced to disk")
        else:
            yield Finding(
                "persistence", "warning", "With sync=normal, a power cut can lose the last enqueues."
            )
        with suppress(FileNotFoundError):
            if (log := Path(f"{database.path}-wal").stat().st_size) > 2 * WAL_LIMIT:
                yield Finding(
                    "log", "warning", f"It has {_megabytes(log)}. Is another program holding a read open?"
                )
        free = shutil.disk_usage(database.path.parent).free
        yield Finding("disk", "ok" if free > _LITTLE_DISK else "warning", f"{_megabytes(free)} free")

    def back_up(self, target: Path, *, replace: bool) -> Path:
        """Copy the whole database to `target`, as it was at one moment, without holding up writers.

        The copy appears complete or not at all.
        """
        database = self._engine.database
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
                _copy(database, partial := Path(folder, target.name))
                shutil.copymode(database.path, partial)
                with partial.open("r+b") as written:
                    os.fsync(written.fileno())
                partial.replace(target)
        except OSError as error:
            raise StoreError(f"Cannot write {target}: {error.strerror}.") from None
        return database.path


def _copy(database: Database, file: Path) -> None:
    """Copy the file through a plain connection, since the engine's own would migrate it before there is a backup."""
    try:
        with (
            closing(apsw.Connection(str(database.path), flags=apsw.SQLITE_OPEN_READWRITE)) as source,
            closing(apsw.Connection(str(file))) as copy,
        ):
            source.set_busy_timeout(round(1000 * database.timeout))
            with copy.backup("main", source, "main") as backup:
                backup.step()  # One step copies it all, since a write between steps would restart the copy.
    except apsw.FullError:
        raise StoreError("The backup's disk is full.") from None
    except apsw.Error as error:
        raise database.explain(error) from error


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
