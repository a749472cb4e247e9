"""Checks how a PostgreSQL server is set up, and what is slowing its queue."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from msgspec import Struct

from treadle.engines import ops
from treadle.engines.admin import Admin
from treadle.engines.postgres.arguments import decoder_for
from treadle.engines.postgres.greeting import has_table
from treadle.engines.postgres.link import Link, Refused
from treadle.engines.postgres.transfer import PostgresTransfer
from treadle.model.errors import InvalidOption
from treadle.model.findings import Finding

OLD_SECONDS, OLD_TRANSACTIONS = 300, 100_000
MANY_DEAD_ROWS = 100_000


class _Snapshot(Struct):
    holder: str
    transactions: int
    seconds: float | None


class _Table(Struct):
    table: str
    dead_rows: int
    live_rows: int
    seconds: float | None  # since it was last vacuumed


class _Health(Struct):
    version: str
    fsync: bool
    synchronous_commit: str
    autovacuum: bool
    oldest_snapshot: _Snapshot | None
    least_vacuumed: _Table


class PostgresAdmin(PostgresTransfer, Admin):
    def exists(self) -> bool:
        settings = self._wire.settings
        # If the server cannot be asked, the caller's next call says why.
        with suppress(psycopg.Error, Refused), closing(ops.run(Link.open(settings))) as link:
            return (
                ops.run(link.run_script(f"SELECT {has_table(self._wire.schema, 'meta')}", settings.timeout))
                == b"t"
            )
        return True

    def examine(self) -> Iterator[Finding]:
        health, _ = ops.run(self._wire.read("read_health", decoder=decoder_for(_Health)))
        yield Finding("version", "ok", f"PostgreSQL {health.version}")
        yield _persistence(health)
        yield _snapshots(health.oldest_snapshot)
        yield _vacuum(health)
        with closing(ops.run(self._wire.connect())) as link:
            how = "by LISTEN" if link.is_direct else "by polling, since a pooler stands in between"
        yield Finding("wake-ups", "ok", how)

    def back_up(self, target: Path, *, replace: bool) -> Path:
        raise InvalidOption(
            f"This copies SQLite stores. PostgreSQL has its own way: pg_dump --schema '\"{self._wire.schema}\"'."
        )


def _persistence(health: _Health) -> Finding:
    if not health.fsync:
        return Finding("persistence", "warning", "With fsync off, a power cut can destroy the database.")
    if health.synchronous_commit == "off":
        return Finding(
            "persistence", "warning", "With synchronous_commit off, a crash can lose the last enqueues."
        )
    return Finding("persistence", "ok", "every write is synced to disk")


def _snapshots(oldest: _Snapshot | None) -> Finding:
    if oldest is None or ((oldest.seconds or 0) < OLD_SECONDS and oldest.transactions < OLD_TRANSACTIONS):
        return Finding("snapshots", "ok", "none is old enough to hold up vacuum")
    age = f"{oldest.transactions:,} transactions" + (
        f" and {oldest.seconds:,.0f} s" if oldest.seconds else ""
    )
    return Finding(
        "snapshots",
        "warning",
        f"The {oldest.holder} keeps a snapshot that is {age} old. Until it ends, the tables grow and slow down.",
    )


def _vacuum(health: _Health) -> Finding:
    worst = health.least_vacuumed
    if not health.autovacuum:
        return Finding(
            "vacuum", "problem", "Autovacuum is off, so the queue's tables grow without end. Turn it on."
        )
    if worst.dead_rows < max(MANY_DEAD_ROWS, 2 * worst.live_rows):
        return Finding("vacuum", "ok", "autovacuum keeps up")
    when = "never vacuumed" if worst.seconds is None else f"last vacuumed {worst.seconds:,.0f} s ago"
    return Finding(
        "vacuum",
        "warning",
        f"The table {worst.table} has {worst.dead_rows:,} dead rows to {worst.live_rows:,} live ones, and was {when}. "
        "If that lasts, end any old snapshot, and lower autovacuum_naptime or raise autovacuum_max_workers.",
    )
