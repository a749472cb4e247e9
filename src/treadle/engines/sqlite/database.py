"""Connections to one SQLite database: opening, waiting for its lock, forks and errors."""

import os
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

import apsw

from treadle.engines.formats import check_format
from treadle.engines.mutex import Mutex
from treadle.engines.ops import Blocking, Op, TryLater, on_shared_thread, waiting_since
from treadle.engines.sqlite import migrations, scripts
from treadle.engines.sqlite.atomic import Atomic, Statement, only_row
from treadle.engines.sqlite.files import check_location
from treadle.engines.sqlite.locks import (
    DATABASE_IN_USE,
    INDEX_IN_USE,
    GuardedConnection,
    close_spare_descriptors,
)
from treadle.engines.sqlite.reserve import Reserve
from treadle.engines.urls import options_of, split_query, timeout_of
from treadle.model import limits
from treadle.model.errors import InvalidOption, StoreError, StoreFull, StoreUnavailable
from treadle.model.interrupts import pass_on_interrupt

T = TypeVar("T")

_PROCEDURES = (
    "lifecycle",
    "change",
    "control",
    "insert",
    "claim",
    "offers",
    "upkeep",
    "exchange",
    "primitives",
    "structure_procedures",
    "import",
)
_BUSY_SLICE_MS = 10  # SQLite's own back-off grows to 100 ms, and would lose every race to a busy writer
_LONG_LOCKED = 0.1
_TRIM_EVERY = 0.1
_CHECK_ROOM_EVERY, _PLENTY_OF_ROOM = 0.1, 2**30
_FREE_PAGES_KEPT = 2**18  # bytes, for the rows and indexes that go with new data
_PAGE_BYTES = 2048  # an enqueue writes and syncs five pages, whatever the size of its job
_MEMORY_PAGE_BYTES = 8192
# A write may keep this many pages in memory, so that the largest value goes to the log in one pass at its commit.
_UNSPILLED_PAGES = 10_000
WAL_LIMIT = 64 * 2**20
# Jobs with many priorities are claimed from all over the file. With a larger cache and rarer checkpoints, a worker
# reads each page once and writes it back once for many of its jobs. A producer's syncs are quicker on a short log.
_FOR_WORKERS = f"PRAGMA cache_size=-16384; PRAGMA wal_autocheckpoint={WAL_LIMIT // 4 // _PAGE_BYTES};"
_FOR_READERS = f"PRAGMA mmap_size={256 * 2**20};"  # A random read then costs no system call.


class Database:
    """`durable` syncs each commit. `relaxed` is for workers, whose lost commit means only a rerun."""

    def __init__(self, path: Path | None, namespace: str, *, sync: str = "full", timeout: float = 30) -> None:
        self.path = path
        self.namespace = namespace
        self.timeout = timeout
        self.address = f"sqlite:///{path}" if path else "memory://"
        self.durable = Channel(self, sync)
        self.relaxed = Channel(self, "normal", _FOR_WORKERS) if path else self.durable
        self.reader = Channel(self, "normal", _FOR_READERS) if path else self.durable
        # This one does not map the file into memory. The watcher reads just after each write, and SQLite would have to
        # make the map again every time. Of all the procedures and views, the watcher needs only `handed`.
        self.for_watcher = Channel(self, "normal", procedures=("offers",)) if path else self.durable
        self.reserve = Reserve(path) if path else None
        self._trim_at = self._check_room_at = 0.0

    @classmethod
    def from_url(cls, url: str, namespace: str) -> "Database":
        location, query = split_query(url)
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

    def connect(self) -> GuardedConnection:
        if self.path:
            check_location(self.path)
        return GuardedConnection(str(self.path or ":memory:"))

    def set_up(
        self, connection: GuardedConnection, sync: str, tuning: str, procedures: Sequence[str]
    ) -> None:
        connection.wait_at_most(_BUSY_SLICE_MS)
        self._adopt(connection)
        read(
            connection,
            f"PRAGMA synchronous={sync}; PRAGMA fullfsync=ON; PRAGMA temp_store=MEMORY;"
            f"PRAGMA cache_size=-4096; PRAGMA cache_spill={_UNSPILLED_PAGES};"
            f"PRAGMA journal_size_limit={WAL_LIMIT // 3}; {tuning}"
            + "".join(scripts.load(name, self.namespace) for name in procedures),
        )

    def _adopt(self, connection: GuardedConnection) -> None:
        """Check that the file is ours or empty before anything is written, then migrate the namespace."""
        identity = scripts.queries("reads", self.namespace)["identity"]
        if self.path:
            connection.hold("", DATABASE_IN_USE)
        owner, version, tables = read(connection, identity)
        if owner != migrations.APPLICATION_ID and (owner or tables):
            raise StoreError(f"{self.path} is another program's database. Give Treadle a file of its own.")
        check_format(version, migrations.FORMAT, str(self.path))
        if not tables:
            connection.pragma("page_size", _PAGE_BYTES if self.path else _MEMORY_PAGE_BYTES)
        if self.path and connection.pragma("journal_mode") != "wal":
            connection.release_locks()  # The change needs the file to itself.
            if not tables:
                # It can be chosen only while the file is empty.
                connection.pragma("auto_vacuum", "incremental")
            if connection.pragma("journal_mode", "wal") != "wal":
                raise StoreError(
                    f"{self.path} cannot use a write-ahead log. Put it on a local disk, or use Redis or PostgreSQL."
                )
            connection.hold("", DATABASE_IN_USE)
            read(connection, identity)  # The first read makes the log's index.
        if self.path:
            connection.hold("-shm", INDEX_IN_USE)
        migrations.migrate(connection, self.namespace)

    def explain(self, error: apsw.Error) -> StoreError:
        if isinstance(error, apsw.BusyError):
            return StoreUnavailable(f"Another process has kept {self.path} locked for {self.timeout:g} s.")
        cannot_write = isinstance(error, apsw.IOError | apsw.CantOpenError)
        if isinstance(error, apsw.FullError) or (
            cannot_write and self.reserve and self.reserve.disk_is_full()
        ):
            return self._full()
        if isinstance(error, apsw.TooBigError):
            return StoreError(
                "That is more than the gigabyte that SQLite can give in one reply. Ask for less."
            )
        if isinstance(error, apsw.NotADBError):
            return StoreError(f"{self.path} is not a Treadle database. Give Treadle a file of its own.")
        if isinstance(error, apsw.CorruptError):
            return StoreError(f"{self.path} is damaged ({error}). Restore it from a backup.")
        return StoreUnavailable(f"{self.address} cannot be used: {error}. Check its disk and permissions.")

    def _full(self) -> StoreFull:
        return StoreFull(f"The disk that holds {self.path} is full. Free some space, or purge old jobs.")

    def check_room(self, size: int) -> Op[None]:
        """Do this before adding so many bytes. It raises StoreFull if they would take the room that deletes need."""
        if self.reserve and time.monotonic() >= self._check_room_at:
            yield Blocking(self._check_room, self.reserve, size)

    def _check_room(self, reserve: Reserve, size: int) -> None:
        self.durable.use(read, "SELECT 1")  # Nothing is put beside a file until it is known to be ours.
        if reserve.spare_bytes() > _PLENTY_OF_ROOM:
            self._check_room_at = time.monotonic() + _CHECK_ROOM_EVERY
            return
        reserve.top_up()
        if not self._has_room(reserve, size):
            self.relaxed.use(_truncate_wal)
            if not self._has_room(reserve, size):
                raise self._full()

    def _has_room(self, reserve: Reserve, size: int) -> bool:
        """New data goes into the log first, and later into the file's free pages or onto its end."""
        used, free = self.used_and_free_bytes()
        growth = reserve.growth_to(used + max(free, size + _FREE_PAGES_KEPT))
        return not growth or size + growth <= reserve.spare_bytes()

    def free_some_disk(self) -> bool:
        """After a write has found the disk full, give up the reserve. False if that cannot help any more."""
        if not (self.reserve and self.reserve.release()):
            return False
        with suppress(StoreError):
            self.relaxed.use(_truncate_wal)
        return True

    def used_and_free_bytes(self) -> tuple[int, int]:
        """The bytes of the file that hold data, and those that deletes have freed for new data."""
        page, pages, free = self.reader.use(
            read, "PRAGMA page_size; PRAGMA page_count; PRAGMA freelist_count"
        )
        return (pages - free) * page, free * page

    def trim_wal(self) -> None:
        """Readers and writers that always overlap keep SQLite from ever restarting its log by itself."""
        if (now := time.monotonic()) < self._trim_at:
            return
        self._trim_at = now + _TRIM_EVERY
        try:
            if self.path and Path(f"{self.path}-wal").stat().st_size > WAL_LIMIT:
                self.relaxed.use(_truncate_wal)
        except (OSError, StoreError) as error:  # It must not make a write that was committed look failed.
            pass_on_interrupt(error)

    def close(self) -> None:
        for channel in (self.durable, self.relaxed, self.reader, self.for_watcher):
            channel.disconnect()
        _opening.call(close_spare_descriptors)


class Channel:
    """One connection, opened at first use and used by one thread at a time."""

    def __init__(
        self, database: Database, sync: str, tuning: str = "", procedures: Sequence[str] = _PROCEDURES
    ) -> None:
        self.lock = Mutex() if database.path else _in_memory
        self._database = database
        self._settings = (sync, tuning, procedures)
        self._connection: GuardedConnection | None = None
        self._opened: list[GuardedConnection] = []  # This includes any that is still being set up.
        self._locked_since: float | None = None
        _channels.add(weakref.ref(self, _channels.discard))

    def use(self, action: Callable[..., T], *args: Any) -> T:
        """Call `action(connection, *args)`, and again for as long as the database is locked."""
        began, busy_timeout = None, _BUSY_SLICE_MS
        while True:
            connection = self._connection
            try:
                if connection is None:
                    connection = self.open()
                # It is read once, since another thread or a signal handler may clear it.
                locked_since = self._locked_since
                if locked_since and time.monotonic() > locked_since + _LONG_LOCKED:
                    busy_timeout = 0  # Callers that each waited in SQLite would wait in turn.
                if connection.busy_timeout != busy_timeout:
                    self.lock.call(GuardedConnection.wait_at_most, connection, busy_timeout)
                if type(action) is Atomic:
                    answer: T = action.run(connection, self.lock, args)
                else:
                    answer = self.lock.call(action, connection, *args)
                self._locked_since = None
                return answer
            except apsw.ConnectionClosedError:  # A fork or `close` came first, so nothing has been done.
                if self._connection is connection:
                    self._connection = None
            except apsw.BusyError as error:
                now = time.monotonic()
                began = began or waiting_since.get() or now
                locked_since = self._locked_since = self._locked_since or now
                if (left := max(began, locked_since) + self._database.timeout - now) < 0:
                    raise self._database.explain(error) from error
                if now > locked_since + _LONG_LOCKED and on_shared_thread.get():
                    raise TryLater(min(left, (now - locked_since) / 10, _LONG_LOCKED)) from None
                time.sleep(min(0.0005 + (now - locked_since) / 100, 0.005))
            except apsw.ConstraintError:
                raise
            except apsw.Error as error:
                if isinstance(error, apsw.SQLError) and connection:  # A later release may have locked us out.
                    found = self.use(read, "PRAGMA user_version")
                    check_format(found, migrations.FORMAT, str(self._database.path))
                failure = self._database.explain(error)
                if not (isinstance(failure, StoreFull) and self._database.free_some_disk()):
                    raise failure from error

    def read(self, query: str, values: Sequence[Any]) -> Any:
        """`use(read, ...)`, which it falls back on, with none of its set-up."""
        try:
            if (connection := self._connection) is not None:
                pending = map(only_row, starmap(connection.execute, ((query, values),)))
                _ = self.lock.take
                try:
                    (answer,) = pending
                finally:
                    self.lock.release()
                return answer
        except apsw.Error:
            pass
        return self.use(read, query, values)

    def open(self) -> GuardedConnection:
        """The connection. Whoever uses it must hold the lock."""
        return _opening.call(self._open) if (connection := self._connection) is None else connection

    def _open(self) -> GuardedConnection:
        if self._connection is None:
            close_spare_descriptors()
            connection = self._database.connect()
            try:
                self._opened.append(connection)
                self._database.set_up(connection, *self._settings)
                if self._connection is None:  # A signal handler may have opened one meanwhile.
                    self._connection = connection
            finally:
                if self._connection is not connection:
                    connection.close()
                    self._opened = [other for other in self._opened if other is not connection]
        return self._connection

    def disconnect(self) -> None:
        """An in-memory database stays open, since closing would erase it."""
        if self._database.path:
            _opening.call(self.lock.call, self._close_connections)

    def _close_connections(self) -> None:
        self._connection = None
        for connection in self._opened:
            connection.close()
        self._opened = []

    def reset_in_child(self) -> None:
        if self._database.path:
            _inherited.extend(self._opened)  # There are some only if a signal cut the closing short.
            self.lock, self._connection, self._opened = Mutex(), None, []


@Atomic
def read(query: str, values: Sequence[Any] | dict[str, Any] = ()) -> Sequence[Statement]:
    """The one row of `query`, or its value if it has one column."""
    return ((query, values),)


@Atomic
def call(procedure: str, values: Sequence[Any], query: str = "", *query_values: Any) -> Sequence[Statement]:
    """Run a procedure, and after its commit read its answer with `query`."""
    write = (_calling(procedure, len(values)), values)
    return (write, (query, query_values)) if query else (write,)


@Atomic
def _truncate_wal() -> Sequence[Statement]:
    return (("PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)", ()),)


@cache
def _calling(procedure: str, arguments: int) -> str:
    return f"INSERT INTO {procedure} VALUES ({', '.join('?' * arguments)})"


# A child that inherits a connection to a file, even one that it never uses, breaks SQLite's locks and loses commits.
# So a fork closes them all, and keeps them from being opened and in-memory databases from being used meanwhile.
_channels: set[weakref.ref[Channel]] = set()
_opening, _in_memory = Mutex(), Mutex()
_inherited: list[GuardedConnection] = []


def _every_channel() -> list[Channel]:
    return [channel for reference in _channels.copy() if (channel := reference())]


def _before_fork() -> None:
    for channel in _every_channel():
        channel.disconnect()


def _in_child() -> None:
    close_spare_descriptors(in_child=True)
    for channel in _every_channel():
        channel.reset_in_child()


if hasattr(os, "register_at_fork"):
    # Async calls need this module, which has fork hooks too. If it were first imported while another thread waits in
    # `_before_fork`, its lock would be released after the fork without having been taken.
    import concurrent.futures.thread  # noqa: F401

    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    # Hooks before a fork run in reverse order. These are not Python functions, so no signal can cut them short.
    for _lock in (_in_memory, _opening):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
