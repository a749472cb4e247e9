"""Creates a namespace's tables, and brings those of an older release up to date.

Each namespace in a file is migrated when it is first opened, and its tables show how far it has come. The file's
format number is a separate matter. A release refuses a file with a higher number than it knows, so the number rises
only for a change that older releases cannot work beside. No migration so far is such a change.
"""

from typing import NamedTuple

import apsw
from msgspec import json

from treadle.engines.protocol import FORMAT
from treadle.engines.sqlite import scripts

APPLICATION_ID = int.from_bytes(b"Trdl")


class Migration(NamedTuple):
    """The SQL files to run, and one table that they create, which shows that they have run.

    Two processes may both find a migration missing, so running it a second time must change nothing.
    """

    files: tuple[str, ...]
    table: str


MIGRATIONS = {
    1: Migration(("schema", "primitives_schema", "structures"), "meta"),
    2: Migration(("migration_2",), "discarded_steps"),
}


def missing_migrations(connection: apsw.Connection, namespace: str) -> list[int]:
    """The numbers of the migrations that the namespace still needs, in order. A new namespace needs them all."""
    ((names,),) = connection.execute(scripts.queries("reads", namespace)["tables"])
    tables = json.decode(names, type=set[str])
    return [
        number for number, each in MIGRATIONS.items() if scripts.prefix(namespace) + each.table not in tables
    ]


def migrate(connection: apsw.Connection, namespace: str) -> None:
    """Apply the missing migrations in one transaction. After an error, close the connection to roll it back."""
    files = [
        name for number in missing_migrations(connection, namespace) for name in MIGRATIONS[number].files
    ]
    if files:
        script = "".join(scripts.load(name, namespace) for name in files)
        connection.execute(
            f"BEGIN IMMEDIATE; PRAGMA application_id={APPLICATION_ID}; PRAGMA user_version={FORMAT}; {script} COMMIT"
        )
