"""Export, checks and backups of a SQLite store."""

from collections.abc import Iterator
from pathlib import Path

from treadle.engines.sqlite import backup, checkup
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.transfer import SQLiteTransfer
from treadle.engines.transfer import Transfer
from treadle.model.findings import Finding


class SQLiteAdmin:
    def __init__(self, engine: SQLiteEngine) -> None:
        self.transfer: Transfer = SQLiteTransfer(engine)
        self._database = engine.database

    def examine_access(self) -> Iterator[Finding]:
        return iter(())  # Opening the file already says what is wrong with its permissions.

    def examine(self) -> Iterator[Finding]:
        return checkup.examine(self._database)

    def back_up(self, target: Path, *, replace: bool) -> Path:
        backup.back_up(self._database, target, replace=replace)
        assert self._database.path
        return self._database.path
