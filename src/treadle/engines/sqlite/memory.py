"""memory://: the SQLite engine on a database in memory, with an inbox in front of it.

A statement gives up the GIL, and beside a busy thread waits 5 ms to get it back. So a plain enqueue only
appends to the inbox, and every other call stores the inbox first.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import apsw

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import MAX_BATCH_BYTES, Condition, Group, Inserted, Placement
from treadle.engines.reporting import Notice
from treadle.engines.sqlite.batches import insert_call
from treadle.engines.sqlite.database import Channel, Database, call
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.reporting import SQLiteFeed

_MAX_JOBS = 5000
_KEY_DRIFT = 1000  # how far a key may fall behind the time, so that its job can join the last group


class _FeedBehindInbox(SQLiteFeed):
    """A job is announced as it is stored, so listeners have the inbox stored first."""

    def __init__(self, database: Database, store_inbox: Blocking) -> None:
        super().__init__(database)
        self._store_inbox = store_inbox

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        yield self._store_inbox
        return (yield from super().listen(listener, lease))

    def read(self, after: int) -> Op[tuple[int, int, list[Notice]]]:
        yield self._store_inbox
        return (yield from super().read(after))


class MemoryEngine(SQLiteEngine):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.feed = _FeedBehindInbox(database, Blocking(self._use, database.durable, lambda _: None))
        self._groups: list[Group] = []
        self._first_keys: list[int] = []
        self._open: Placement | None = None  # of the last group, while its keys can run on
        self._jobs = self._bytes = self._last_key = self._clock_offset = 0
        reset_in_child(self, MemoryEngine._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def insert(self, groups: Sequence[Group], condition: Condition | None = None) -> Op[list[Inserted]]:
        first_keys = []
        with self._lock:
            self._open = None
            for group in groups:
                first_keys.append(first := max(self._now(), self._last_key + 1))
                self._last_key = first + len(group.bodies) - 1
        return self._insert(groups, first_keys, condition)

    def insert_one(self, placement: Placement, body: bytes) -> Op[Inserted]:
        return (yield from self.insert([Group(placement, [body])]))[0]

    def append(self, placement: Placement, body: bytes) -> int | None:
        now = self._now()
        with self._lock:
            if self._jobs >= _MAX_JOBS or self._bytes >= MAX_BATCH_BYTES:
                return None
            if placement is self._open and now < self._last_key + _KEY_DRIFT:
                key = self._last_key + 1
                self._groups[-1].bodies.append(body)
            elif placement.plain:
                self._first_keys.append(key := max(now, self._last_key + 1))
                self._groups.append(Group(placement, [body]))
            else:
                return None
            self._open, self._last_key = placement, key
            jobs = self._jobs = self._jobs + 1
            self._bytes += len(body)
        if jobs == 1:
            self.signals.work()
        return key

    def _now(self) -> int:
        return time.time_ns() // 1_000_000 * 1000 + self._clock_offset  # in milliseconds, like SQLite's clock

    def skip_keys(self, last: int) -> None:
        """Never hand out a key up to `last`, since jobs from another store have them."""
        with self._lock:
            self._open, self._last_key = None, max(self._last_key, last)

    def advance_clock(self, by: int) -> Op[None]:
        yield from super().advance_clock(by)
        self._clock_offset += by

    def _use(self, channel: Channel, action: Callable[..., Any], *args: Any) -> Any:
        return channel.use(self._after_the_inbox, action, *args)

    def _after_the_inbox(self, connection: apsw.Connection, action: Callable[..., Any], *args: Any) -> Any:
        if self._groups:
            with self._lock:
                groups, first_keys = self._groups, self._first_keys
                self._groups, self._first_keys, self._open, self._jobs, self._bytes = [], [], None, 0, 0
            call(connection, *insert_call(groups, first_keys, None))
        return action(connection, *args)
