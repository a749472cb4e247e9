"""Loads the SQL files for one namespace."""

import re
from functools import cache
from pathlib import Path

from treadle.engines import records

_FOLDER = Path(__file__).with_name("sql")
_PROCEDURE = re.compile(r"^PROCEDURE (\w+) \(([^)]*)\)", re.MULTILINE)


@cache
def load(name: str, namespace: str) -> str:
    """The file's text, with `$table`, `PROCEDURE` and the `$MAX_NAME` bounds of `records` written out.

    SQLite has no stored procedures. `PROCEDURE f (x) BEGIN ... END` becomes a view with an INSTEAD OF
    trigger, so `INSERT INTO f VALUES (1)` calls it, and `INSERT INTO f SELECT ...` calls it for each row.
    """
    prefix = re.sub("[A-Z]", r"^\g<0>", namespace)  # SQLite ignores the case of names, and we must not
    prefix = re.sub("^sqlite_", "~sqlite_", prefix)  # it keeps such names for itself
    text = (_FOLDER / f"{name}.sql").read_text(encoding="utf-8")
    text = re.sub(r"\$(MAX_\w+)", lambda match: f"{getattr(records, match[1]):d}", text)
    return _PROCEDURE.sub(_view_and_trigger, re.sub(r"\$(\w+)", rf'"{prefix}/\1"', text))


def _view_and_trigger(match: re.Match[str]) -> str:
    name, parameters = match.groups()
    nulls = ", ".join("NULL" for _ in parameters.split(","))
    return (
        f"CREATE TEMP VIEW {name} ({parameters}) AS SELECT {nulls};\n"
        f"CREATE TEMP TRIGGER {name} INSTEAD OF INSERT ON {name}"
    )


@cache
def queries(name: str, namespace: str) -> dict[str, str]:
    """The statements of a file in which each follows a `-- name:` line."""
    _, *parts = re.split(r"^-- name: (\w+)\n", load(name, namespace), flags=re.MULTILINE)
    return {name: statement.strip() for name, statement in zip(parts[::2], parts[1::2], strict=True)}
