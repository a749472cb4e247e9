"""The health of a database file and of its disk."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw

from treadle.engines.sqlite.database import WAL_LIMIT, Database, read
from treadle.model.findings import Finding

_LITTLE_DISK = 256 * 2**20


def examine(database: Database) -> Iterator[Finding]:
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
        yield Finding("persistence", "warning", "With sync=normal, a power cut can lose the last enqueues.")
    with suppress(FileNotFoundError):
        if (log := Path(f"{database.path}-wal").stat().st_size) > 2 * WAL_LIMIT:
            yield Finding(
                "log", "warning", f"It has {_megabytes(log)}. Is another program holding a read open?"
            )
    free = shutil.disk_usage(database.path.parent).free
    yield Finding("disk", "ok" if free > _LITTLE_DISK else "warning", f"{_megabytes(free)} free")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
