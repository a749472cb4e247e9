"""The SQL that creates a namespace's schema, with the `$NAME`s of the files in `sql/` written out."""

import hashlib
import re
from pathlib import Path

from treadle.engines import keyspace, pipes, records
from treadle.engines.primitives import EVENTS
from treadle.model import limits

FORMAT = 1
DUPLICATE, MISSING_PARENT, CONDITION_FAILED = "TR001", "TR002", "TR003"  # The codes of the SQL's own errors.
TOKEN_ROUND = 2**16  # A connection tidies up after others once in this many writes.

_FOLDER = Path(__file__).with_name("sql")
_FILES = (
    *("schema", "tables", "calls", "primitives", "tallies", "tags", "lifecycle", "chores", "change"),
    *("offers", "insert", "insert_one", "quotas", "claim", "exchange", "upkeep"),
    *("reads", "control", "transfer", "keyspace", "priority_queues", "pipes", "outbox", "checkup"),
)
_LONGEST_NAME = 63
_RIGHTS = (
    "USAGE ON",
    "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN",
    "USAGE, SELECT, UPDATE ON ALL SEQUENCES IN",
    "EXECUTE ON ALL ROUTINES IN",
)

_UNCLAIMED = ("scheduled", "waiting", "in_lane", "pending")
_STATE_SETS = {
    "READY": ("in_lane", "pending"),
    "UNCLAIMED": _UNCLAIMED,
    "UNFINISHED": (*_UNCLAIMED, "processing"),
    "SUCCEEDED": ("completed", "retained"),
    "UNSUCCESSFUL": ("failed", "cancelled"),
    "FINISHED": ("completed", "retained", "failed", "cancelled"),
    "PLACED": (*_UNCLAIMED, "completed", "retained", "failed", "cancelled"),
}
_SETTINGS = """
  SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET jit = off
  SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off"""
# A write that cannot get its lock gives up, so that abandoned calls do not pile up on the server.
_LOCK_TIMEOUT = "'2s'"

_CONSTANTS = {
    **vars(records),
    **vars(pipes),
    **vars(keyspace),
    **_STATE_SETS,
    "EVENTS": EVENTS,
    "FORMAT": FORMAT,
    "DUPLICATE": DUPLICATE,
    "MISSING_PARENT": MISSING_PARENT,
    "CONDITION_FAILED": CONDITION_FAILED,
    "READS": f"RETURNS bytea LANGUAGE plpgsql STABLE{_SETTINGS}",
    "WRITES": f"RETURNS bytea LANGUAGE plpgsql{_SETTINGS} SET lock_timeout = {_LOCK_TIMEOUT}",
    "LOCK_TIMEOUT": _LOCK_TIMEOUT,
    # Names sort by their bytes, whatever the database's locale.
    "NAME": 'text COLLATE "C"',
    # These tables are vacuumed early and often. They are never truncated, since that would lock out every caller.
    "CHURNS": """WITH (
  autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_limit = 2000,
  vacuum_truncate = false
)""",
    # Each area has a lock of its own. A call that needs two of them takes the lower one first.
    "JOBS_AREA": 1,
    "KEYSPACE_AREA": 2,
    "COLLECTIONS_AREA": 3,
    "PRIMITIVES_AREA": 4,
    "EVENTS_AREA": 5,
    "OUTBOX_AREA": 6,
    "NO_LIMIT": 2**63 - 1,
    "TOKEN_ROUND": TOKEN_ROUND,
    "TIDY_EVERY": 64,  # writes on one connection, or exchanges of one session
    "CHANGES_TO_FOLD": 500,
    "BLOCK_BITS": 8,  # A block is 256 neighbouring keys.
    "ENDING_BITS": 6,  # A row of `endings` spans at most 64 keys, since pruning reads all the jobs between them.
    "SHORT_BYTES": 1000,
    # These bound the work of one write, so that no write holds its lock for long.
    "TIMERS_AT_ONCE": 500,
    "JOBS_AT_ONCE": 200,
    "DEPENDANTS_AT_ONCE": 200,
    "MAX_CLAIM_ROUNDS": 50,
    "BATCH_POLL": 50_000,
    # A retained job is looked at again after the retention age, kept within these bounds.
    "SOONEST_RECHECK": 5 * records.MICRO,
    "LATEST_RECHECK": 3600 * records.MICRO,
}


def schema_of(namespace: str) -> str:
    """Return the name of a namespace's schema. It needs double quotes in SQL, but holds no quote of either kind."""
    name = namespace if namespace == "treadle" else f"treadle_{namespace}"
    if len(name) > _LONGEST_NAME:
        return f"{name[:30]}~{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name


def creation_of(schema: str) -> str:
    """Return the statements that create a schema's tables and functions. They must run in one transaction."""
    values = _CONSTANTS | {"SCHEMA": f'"{schema}"', "SCHEMA_NAME": schema}
    texts = [(_FOLDER / f"{name}.sql").read_text(encoding="utf-8") for name in _FILES]
    return re.sub(r"\$([A-Z][A-Z_]+)", lambda match: str(values[match[1]]), "\n".join(texts))


def script_for(namespace: str, role: str | None) -> str:
    """Return a script for psql that creates a namespace's schema, and lets `role` use it."""
    schema, grants = schema_of(namespace), ""
    if role is not None:
        quoted = limits.name("A role", role).replace('"', '""')
        grants = "".join(f'\nGRANT {rights} SCHEMA "{schema}" TO "{quoted}";' for rights in _RIGHTS)
    return f"BEGIN;\n{creation_of(schema)}{grants}\nCOMMIT;"
