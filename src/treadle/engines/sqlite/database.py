"""Connections to one SQLite database: opening, waiting for its lock, forks and errors.

Every write is one autocommit statement. The driver gives up the GIL at each statement and row, so a
longer transaction would hold the write lock while it queued behind CPU-bound threads.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import apsw

from treadle.engines.protocol import FORMAT, check_format
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.files import check_location
from treadle.engines.urls import options_of, timeout_of
from treadle.model import limits
from treadle.model.errors import InvalidOption, StoreError, StoreFull, StoreUnavailable

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"Trdl")
_SCHEMAS = ("schema", "reporting_schema", "structures")
_PROCEDURES = (
    "lifecycle",
    "change",
    "insert",
    "claim",
    "upkeep",
    "exchange",
    "reporting",
    "structure_procedures",
    "restore",
)
_BUSY_SLICE_MS = 10  # SQLite's own back-off grows to 100 ms, and would lose every race to a busy writer
_MAPPED_BYTES = 256 * 2**20  # so that a random read costs no system call
_TRIM_EVERY = 0.1
_PAGE_BYTES = 2048  # an enqueue writes and syncs five pages, whatever the size of its job
_MEMORY_PAGE_BYTES = 8192
WAL_LIMIT = 64 * 2**20


class Database:
    """`durable` syncs each commit. `relaxed` is for workers, whose lost commit means only a rerun."""

    def __init__(self, path: Path | None, namespace: str, *, sync: str = "full", timeout: float = 30) -> None:
        self.path = path
        self.namespace = namespace
        self.timeout = timeout
        self.address = f"sqlite:///{path}" if path else "memory://"
        self.durable = Channel(self, sync)
        self.relaxed = Channel(self, "normal") if path else self.durable
        self.reader = Channel(self, "normal", _MAPPED_BYTES) if path else self.durable
        self._trim_at = 0.0

    @classmethod
    def from_url(cls, url: str, namespace: str) -> "Database":
        location, _, query = url.partition("?")
        if location == "memory://":
            options_of(query, ())
            return cls(None, namespace)
        name = location.removeprefix("sqlite:///")
        if name in (location, "", ":memory:") or "\0" in name:
            raise InvalidOption(
                "Name a file as sqlite:///relative.db or sqlite:////absolute.db, or use memory://."
            )
        options = options_of(query, ("sync", "timeout"))
        sync = limits.one_of("The URL's sync", options.get("sync", "full").lower(), ("full", "normal"))
        try:
            path = Path(name).expanduser().absolute()
        except RuntimeError:
            raise InvalidOption(f"{name} starts with a home folder that cannot be found.") from None
        return cls(path, namespace, sync=sync, timeout=timeout_of(options, 30))

    def connect(self, sync: str, mapped: int = 0) -> apsw.Connection:
        if self.path:
            check_location(self.path)
        connection = apsw.Connection(str(self.path or ":memory:"))
        try:
            connection.set_busy_timeout(_BUSY_SLICE_MS)
            self._adopt(connection)
            connection.execute(
                f"PRAGMA synchronous={sync}; PRAGMA fullfsync=ON; PRAGMA temp_store=MEMORY;"
                f"PRAGMA cache_size=-4096; PRAGMA journal_size_limit={WAL_LIMIT // 8}; PRAGMA mmap_size={mapped};"
                + "".join(scripts.load(name, self.namespace) for name in _PROCEDURES)
            ).fetchall()
        except BaseException:
            connection.close()
            raise
        return connection

    def _adopt(self, connection: apsw.Connection) -> None:
        """Check that the file is ours or empty before anything is written, then create what is missing."""
        owner, version, tables, ready = connection.execute(
            scripts.queries("reads", self.namespace)["identity"]
        ).get
        if owner != _APPLICATION_ID and (owner or tables):
            raise StoreError(f"{self.path} is another program's database. Give Treadle a file of its own.")
        check_format(version, str(self.path))
        if not tables:
            connection.pragma("page_size", _PAGE_BYTES if self.path else _MEMORY_PAGE_BYTES)
        if self.path and connection.pragma("journal_mode", "wal") != "wal":
            raise StoreError(
                f"{self.path} cannot use a write-ahead log. Put it on a local disk, or use Redis."
            )
        if not ready:
            schema = "".join(scripts.load(name, self.namespace) for name in _SCHEMAS)
            connection.execute(
                f"BEGIN IMMEDIATE; PRAGMA application_id={_APPLICATION_ID}; PRAGMA user_version={FORMAT};"
                f"{schema} COMMIT"
            )

    def explain(self, error: apsw.Error) -> StoreError:
        if isinstance(error, apsw.BusyError):
            return StoreUnavailable(f"Another process has kept {self.path} locked for {self.timeout:g} s.")
        if isinstance(error, apsw.FullError):
            return StoreFull(f"The disk that holds {self.path} is full. Free some space, or purge old jobs.")
        if isinstance(error, apsw.TooBigError):
            return StoreError(
                "That is more than the gigabyte that SQLite can give in one reply. Ask for less."
            )
        if isinstance(error, apsw.NotADBError):
            return StoreError(f"{self.path} is not a Treadle database. Give Treadle a file of its own.")
        if isinstance(error, apsw.CorruptError):
            return StoreError(f"{self.path} is damaged ({error}). Restore it from a backup.")
        return StoreUnavailable(f"{self.address} cannot be used: {error}. Check its disk and permissions.")

    def trim_wal(self) -> None:
        """Readers and writers that always overlap keep SQLite from ever restarting its log by itself."""
        if (now := time.monotonic()) < self._trim_at:
            return
        self._trim_at = now + _TRIM_EVERY
        with suppress(OSError, StoreError):  # it must not make a write that was committed look failed
            if self.path and Path(f"{self.path}-wal").stat().st_size > WAL_LIMIT:
                self.relaxed.use(_truncate_wal)

    def close(self) -> None:
        for channel in (self.durable, self.relaxed, self.reader):
            with channel.lock:
                channel.disconnect()


def _truncate_wal(connection: apsw.Connection) -> None:
    connection.execute("PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


class Channel:
    """One connection, opened at first use and used by one thread at a time."""

    def __init__(self, database: Database, sync: str, mapped: int = 0) -> None:
        self.lock = threading.Lock()
        self._database = database
        self._settings = (sync, mapped)
        self._connection: apsw.Connection | None = None
        with _forking:
            _channels.add(self)

    def use(self, action: Callable[..., T], *args: Any) -> T:
        """Call `action(connection, *args)`, and again for as long as the database is locked."""
        started = time.monotonic()
        while True:
            try:
                with self.lock:
                    if self._connection is None:
                        self._connection = self._database.connect(*self._settings)
                    return action(self._connection, *args)
            except apsw.ConstraintError:
                raise
            except apsw.Error as error:
                if (
                    not isinstance(error, apsw.BusyError)
                    or time.monotonic() > started + self._database.timeout
                ):
                    raise self._database.explain(error) from error
                time.sleep(0.0005)

    def read(self, query: str, values: Sequence[Any]) -> Any:
        """`use(read, ...)`, which it falls back on, with none of its set-up."""
        try:
            with self.lock:
                if self._connection:
                    return self._connection.execute(query, values).get
        except apsw.Error:
            pass
        return self.use(read, query, values)

    def disconnect(self) -> None:
        """The caller holds the lock. An in-memory database stays open, since closing would erase it."""
        if self._connection is not None and self._database.path:
            self._connection.close()
            self._connection = None


def read(connection: apsw.Connection, query: str, values: Sequence[Any] | dict[str, Any] = ()) -> Any:
    """The one row of `query`, or its value if it has one column."""
    return connection.execute(query, values).get


def call(
    connection: apsw.Connection, procedure: str, values: Sequence[Any], query: str = "", *query_values: Any
) -> Any:
    """Run a procedure, and after its commit read its answer with `query`."""
    connection.execute(_calling(procedure, len(values)), values)
    while query:
        try:
            return connection.execute(query, query_values).get
        except apsw.BusyError:
            pass  # rare, in log recovery; passing it on would repeat the write
    return None


@cache
def _calling(procedure: str, arguments: int) -> str:
    return f"INSERT INTO {procedure} VALUES ({', '.join('?' * arguments)})"


# A child that inherits a connection, even one that it never uses, breaks SQLite's locks and loses commits.
_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
_forking = threading.RLock()
_held: list[Channel] = []


def _before_fork() -> None:
    _forking.acquire()
    for channel in list(_channels):
        channel.lock.acquire()
        _held.append(channel)
        channel.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
