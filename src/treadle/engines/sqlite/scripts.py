"""Loads the SQL files for one namespace. The package's docstring explains their notation."""

import re
from functools import cache
from pathlib import Path

from treadle.engines import keyspace, records
from treadle.engines.sqlite import constants, states

_FOLDER = Path(__file__).with_name("sql")
_PROCEDURE = re.compile(r"^PROCEDURE (\w+) \(([^)]*)\)", re.MULTILINE)
_CONSTANTS = {
    **vars(records),
    **vars(constants),
    **{state.name: state.value for state in states.StoredState},
    "EVERY_STATE": ", ".join(map(str, states.StoredState)),
    "DELETED": states.DELETED,
    "EVERY_SPACE": ", ".join(map(str, range(len(keyspace.SPACES)))),
    "FOREVER": keyspace.FOREVER,
    "MISSING": keyspace.MISSING,
}


def prefix(namespace: str) -> str:
    """Return what the names of the namespace's tables and indexes start with."""
    escaped = re.sub("[A-Z]", r"^\g<0>", namespace)  # SQLite ignores case in names, but namespaces do not.
    return re.sub("^sqlite_", "~sqlite_", escaped) + "/"  # SQLite keeps such names for itself.


@cache
def load(name: str, namespace: str) -> str:
    """Return a file's text, with each `$table`, `$CONSTANT` and `PROCEDURE` written out."""
    text = (_FOLDER / f"{name}.sql").read_text(encoding="utf-8")
    text = re.sub(r"\bIN \$([A-Z]\w*)", _test_for_states, text)
    text = re.sub(r"\$([A-Z]\w*)", lambda match: str(_CONSTANTS[match[1]]), text)
    return _PROCEDURE.sub(_view_and_trigger, re.sub(r"\$(\w+)", rf'"{prefix(namespace)}\1"', text))


def _test_for_states(match: re.Match[str]) -> str:
    """Write out `IN $SET`, as a range if its states are consecutive.

    A range is quicker, because SQLite builds a table at each call for a list of three or more.
    """
    members = sorted(states.SETS[match[1]])
    if members == list(range(members[0], members[-1] + 1)):
        return f"BETWEEN {members[0]} AND {members[-1]}"
    return f"IN ({', '.join(map(str, members))})"


def _view_and_trigger(match: re.Match[str]) -> str:
    name, parameters = match.groups()
    nulls = ", ".join("NULL" for _ in parameters.split(","))
    return (
        f"CREATE TEMP VIEW {name} ({parameters}) AS SELECT {nulls};\n"
        f"CREATE TEMP TRIGGER {name} INSTEAD OF INSERT ON {name}"
    )


@cache
def queries(name: str, namespace: str) -> dict[str, str]:
    """Return a file's statements by name. Each follows a `-- name:` line."""
    _, *parts = re.split(r"^-- name: (\w+)\n", load(name, namespace), flags=re.MULTILINE)
    return {name: statement.strip() for name, statement in zip(parts[::2], parts[1::2], strict=True)}
