"""Creates a namespace's tables, and brings those of an older release up to date.

Each namespace in a file is migrated when it is first opened, and its tables show how far it has come. The file's
format number is a separate matter. A release refuses a file with a higher number than it knows, so the number rises
only for a change that older releases cannot work beside.
"""

from itertools import product
from typing import NamedTuple

import apsw
from msgspec import json

from treadle.engines.formats import check_format
from treadle.engines.sqlite import scripts

APPLICATION_ID = int.from_bytes(b"Trdl")
FORMAT = 2

# Every release must agree on this name. `_lock_out_older_releases` explains it.
_GUARD = "this file is now in format {}, which only a newer Treadle can write. Upgrade Treadle"


class Migration(NamedTuple):
    """The SQL files to run, and one table that they create, which shows that they have run."""

    files: tuple[str, ...]
    table: str


MIGRATIONS = {
    1: Migration(("schema", "primitives_schema", "structures"), "meta"),
    2: Migration(("migration_2",), "discarded_steps"),
    3: Migration(("migration_3",), "kept_names"),
    4: Migration(("migration_4",), "offers"),
}


def read_schema(connection: apsw.Connection) -> tuple[int, int, list[str]]:
    """The file's format, SQLite's count of the changes to its schema, and the names of its tables."""
    ((found, changes, tables),) = connection.execute(scripts.queries("reads", "")["schema"])
    return found, changes, json.decode(tables)


def migrate(connection: apsw.Connection, namespace: str) -> None:
    """Apply the missing migrations in one transaction. After an error, close the connection to roll it back.

    The transaction is planned first, so that no Python code runs while it holds the write lock. If another process has
    changed the schema meanwhile, it is planned again. So no migration runs twice.
    """
    for number in range(2, FORMAT + 1):
        connection.create_scalar_function(_GUARD.format(number), lambda *_: None)
    while True:
        found, changes, tables = read_schema(connection)
        check_format(found, FORMAT, connection.filename)
        missing = [
            each for each in MIGRATIONS.values() if scripts.prefix(namespace) + each.table not in tables
        ]
        script = "".join(scripts.load(name, namespace) for each in missing for name in each.files)
        if found < FORMAT:
            script = _lock_out_older_releases(tables) + script  # A migration may drop one of those tables.
        if not script:
            return
        try:
            connection.execute(
                "BEGIN IMMEDIATE; CREATE TEMP TABLE planned (same CONSTRAINT same_schema CHECK (same));"
                f"INSERT OR ROLLBACK INTO planned SELECT schema_version = {changes} FROM pragma_schema_version;"
                f"DROP TABLE planned; PRAGMA application_id={APPLICATION_ID}; PRAGMA user_version={FORMAT};"
                f"{script} COMMIT"
            )
            return
        except apsw.ConstraintError as error:
            if "same_schema" not in str(error):
                raise


def _lock_out_older_releases(tables: list[str]) -> str:
    """The SQL that stops older releases from writing to these tables, even on connections that are already open.

    Each table gets triggers that never run, but that name a function which only this release and later ones define.
    So an older release cannot compile any write. SQLite's error quotes the function's name, which gives the reason.
    """
    return "".join(
        f'DROP TRIGGER IF EXISTS "{table}/{write}"; CREATE TRIGGER "{table}/{write}" AFTER {write} ON "{table}" '
        f'WHEN false BEGIN SELECT "{_GUARD.format(FORMAT)}"(); END;'
        for table, write in product(tables, ("INSERT", "UPDATE", "DELETE"))
    )
