"""memory://: the SQLite engine on a database in memory, with an inbox in front of it.

A statement gives up the GIL, and beside a busy thread waits 5 ms to get it back. So a plain enqueue only
appends to the inbox, and every other call stores the inbox first.
"""

import threading
from collections.abc import Callable, Sequence
from time import sleep, time_ns
from typing import Any

import apsw

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import MAX_BATCH_BYTES, Condition, Group, Inserted, Placement
from treadle.engines.reporting import Notice
from treadle.engines.sqlite.batches import plain_call
from treadle.engines.sqlite.database import Channel, Database, call
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.reporting import SQLiteFeed

_MAX_JOBS = 5000
_SHARE_EVERY, _LONGEST_SHARE = 128, 4800  # jobs, microseconds
# Keys in a row are the cheapest to store, so in a burst they may fall this many microseconds behind the time.
_KEY_DRIFT, _DRIFT_A_JOB = 1000, 5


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
        self._offsets: list[int] = []  # of the inbox's keys, from its first
        self._placements: list[Placement] = []
        self._bodies: list[bytes] = []
        self._plain: Placement | None = None  # the last one seen
        self._bytes = self._first_key = self._last_key = self._clock_offset = self._share_after = 0
        reset_in_child(self, MemoryEngine._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def insert(self, groups: Sequence[Group], condition: Condition | None = None) -> Op[list[Inserted]]:
        return self._insert(groups, [self._draw_keys(len(group.bodies)) for group in groups], condition)

    def insert_plain(self, placements: list[Placement], bodies: list[bytes]) -> Op[int]:
        return self._insert_plain(self._draw_keys(len(bodies)), placements, bodies)

    def _draw_keys(self, count: int) -> int:
        with self._lock:
            first = max(self._now(), self._last_key + 1)
            self._last_key = first + count - 1
        return first

    def append(self, placement: Placement, body: bytes) -> int | None:
        if placement is not self._plain:
            if not placement.plain:
                return None
            self._plain = placement
        now = time_ns() // 1000 + self._clock_offset
        with self._lock:
            jobs, key = len(self._bodies), self._last_key + 1
            if jobs >= _MAX_JOBS or self._bytes >= MAX_BATCH_BYTES:
                return None
            if now > key + _KEY_DRIFT + _DRIFT_A_JOB * jobs:
                key = now - now % 1000
            if not jobs:
                self._first_key = key
            self._last_key, self._bytes = key, self._bytes + len(body)
            self._offsets.append(key - self._first_key)
            self._placements.append(placement)
            self._bodies.append(body)
        if not jobs:
            self.signals.work()
        elif not jobs % _SHARE_EVERY and now > self._share_after and self.signals.listeners():
            self._share_the_gil(now)
        return key

    def _share_the_gil(self, now: int) -> None:
        """Lets a worker start its next statement, which then runs beside us. A busy thread is not worth waiting for."""
        sleep(0)
        if self._now() > now + _LONGEST_SHARE:
            self._share_after = now + 10 * _LONGEST_SHARE

    def _now(self) -> int:
        return time_ns() // 1_000_000 * 1000 + self._clock_offset  # in milliseconds, like SQLite's clock

    def skip_keys(self, last: int) -> None:
        """Never hand out a key up to `last`, since jobs from another store have them."""
        with self._lock:
            self._last_key = max(self._last_key, last)

    def advance_clock(self, by: int) -> Op[None]:
        yield from super().advance_clock(by)
        self._clock_offset += by

    def _use(self, channel: Channel, action: Callable[..., Any], *args: Any) -> Any:
        return channel.use(self._after_the_inbox, action, *args)

    def _after_the_inbox(self, connection: apsw.Connection, action: Callable[..., Any], *args: Any) -> Any:
        if self._bodies:
            with self._lock:
                inbox = self._first_key, self._offsets, self._placements, self._bodies
                self._offsets, self._placements, self._bodies, self._bytes = [], [], [], 0
            call(connection, *plain_call(*inbox))
        return action(connection, *args)
