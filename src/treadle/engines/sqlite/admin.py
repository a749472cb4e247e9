"""Export, checks and backups of a SQLite store."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import apsw

from treadle.engines.sqlite import backup, checkup, scripts
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.migrations import read_schema
from treadle.engines.sqlite.transfer import SQLiteTransfer
from treadle.engines.transfer import Transfer
from treadle.model.findings import Finding


class SQLiteAdmin:
    def __init__(self, engine: SQLiteEngine) -> None:
        self.transfer: Transfer = SQLiteTransfer(engine)
        self._database = engine.database

    def exists(self) -> bool:
        database = self._database
        if not database.path or not database.path.exists():
            return not database.path
        try:
            with closing(apsw.Connection(str(database.path))) as connection:
                connection.set_busy_timeout(round(database.timeout * 1000))
                return scripts.prefix(database.namespace) + "meta" in read_schema(connection)[2]
        except apsw.Error as error:
            raise database.explain(error) from error

    def examine_access(self) -> Iterator[Finding]:
        return iter(())  # Opening the file already says what is wrong with its permissions.

    def examine(self) -> Iterator[Finding]:
        return checkup.examine(self._database)

    def back_up(self, target: Path, *, replace: bool) -> Path:
        backup.back_up(self._database, target, replace=replace)
        assert self._database.path
        return self._database.path
