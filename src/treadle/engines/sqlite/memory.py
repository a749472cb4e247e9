"""memory://: the SQLite engine on a database in memory, with an inbox in front of it.

A statement gives up the GIL, and beside a busy thread waits 5 ms to get it back. So a plain enqueue only
appends to the inbox, and every other call on jobs or logs stores the inbox first. Logs count because a job's `enqueued`
event is written when the job is stored.

Nothing is called while a lock is held here, so a signal handler never finds the inbox half changed. `Mutex` has
the reason.
"""

from collections.abc import Callable
from time import sleep, time_ns
from typing import Any

from treadle.engines.forks import reset_in_child
from treadle.engines.keyspace import SPACES
from treadle.engines.memory import MemoryKeyspace
from treadle.engines.mutex import Mutex
from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_BYTES, NewJobs, Placement
from treadle.engines.sqlite.atomic import deferred
from treadle.engines.sqlite.batches import plain_call
from treadle.engines.sqlite.database import Channel, Database, call
from treadle.engines.sqlite.engine import SQLiteEngine

_MAX_JOBS = 5000
_YIELD_EVERY, _LONGEST_YIELD = 128, 4800  # The first counts jobs, and the second microseconds.
# Keys follow the clock. Consecutive keys are the cheapest to store, so in a burst they may lag by these microseconds.
_KEY_DRIFT, _DRIFT_PER_JOB = 1000, 5


class MemoryEngine(SQLiteEngine):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._keyspaces = {space: MemoryKeyspace() for space in SPACES}
        self.keyspaces.update(self._keyspaces)
        self.enqueue_now = self._append
        self._inbox: list[Any] = []  # Each job is three items: its key, its placement and its body.
        # These are running totals. `_lock` guards the first pair, and the channel's lock guards the second.
        self._appended = self._appended_bytes = 0
        self._stored = self._stored_bytes = 0
        self._plain: Placement | None = None  # The last placement that was found to be plain.
        self._last_key = self._clock_offset = self._yield_after = 0
        reset_in_child(self, MemoryEngine._reset)

    def _reset(self) -> None:
        self._lock = Mutex()

    def insert_one(self, placement: Placement, body: bytes) -> Op[int]:
        """Go through `insert`, since this engine chooses keys itself."""
        return (yield from self.insert(NewJobs([placement], [body]))).keys[0]

    def _allocate_keys(self, count: int) -> int:
        return self.reserve_keys(self._now(), count)

    def reserve_keys(self, earliest: int, count: int) -> int:
        """Return the first of `count` unused keys. No key before `earliest` is handed out from now on."""
        _ = self._lock.take
        try:
            first = earliest if earliest > self._last_key else self._last_key + 1
            self._last_key = first + count - 1
        finally:
            self._lock.release()
        return first

    def _append(self, placement: Placement, body: bytes) -> int | None:
        """Put a plain job in the inbox and return its key. Returns None if it is not plain, or the inbox is full."""
        if placement is not self._plain:
            if not placement.plain:
                return None
            self._plain = placement
        now, size = time_ns() // 1000 + self._clock_offset, len(body)
        _ = self._lock.take
        try:
            jobs, key = self._appended - self._stored, self._last_key + 1
            if jobs >= _MAX_JOBS or self._appended_bytes - self._stored_bytes >= MAX_BATCH_BYTES:
                return None
            if now > key + _KEY_DRIFT + _DRIFT_PER_JOB * jobs:
                key = now - now % 1000
            self._last_key = key
            self._inbox += key, placement, body
            self._appended += 1
            self._appended_bytes += size
        finally:
            self._lock.release()
        if not jobs:
            self.wakeups.work()
        elif not jobs % _YIELD_EVERY and now > self._yield_after and self.wakeups.listeners():
            self._yield_the_gil(now)
        return key

    def _yield_the_gil(self, now: int) -> None:
        """Let a worker thread start its next statement, which then runs beside this thread without the GIL.

        If the GIL is slow to come back, another thread is busy in Python, so this is not tried again for a while.
        """
        sleep(0)
        if self._now() > now + _LONGEST_YIELD:
            self._yield_after = now + 10 * _LONGEST_YIELD

    def _now(self) -> int:
        # It ticks each millisecond, as SQLite's does.
        return time_ns() // 1_000_000 * 1000 + self._clock_offset

    def advance_clock(self, by: int) -> Op[None]:
        yield from super().advance_clock(by)
        self._clock_offset += by
        for keyspace in self._keyspaces.values():
            keyspace.advance_clock(by)

    def use(self, channel: Channel, action: Callable[..., Any], *args: Any) -> Any:
        if self._inbox:
            self._store_inbox()
        return channel.use(action, *args)

    def _store_inbox(self) -> None:
        """Store the jobs in the inbox.

        They leave the inbox in the same step that stores them, so an interrupt neither loses nor repeats any.
        """
        channel, wanted = self.database.durable, self._appended
        while True:
            _ = channel.lock.take
            try:
                stored, inbox = self._stored, self._inbox[:]
            finally:
                channel.lock.release()
            if stored >= wanted:
                break
            keys, placements, bodies = inbox[::3], inbox[1::3], inbox[2::3]
            count, size, offsets = len(keys), sum(map(len, bodies)), list(map((-keys[0]).__add__, keys))
            statements = call.statements(*plain_call(keys[0], offsets, placements, bodies))
            pending = deferred(channel.open(), statements)
            _ = channel.lock.take
            try:
                if self._stored == stored:  # Otherwise another thread, or a signal handler, has stored some.
                    (_,) = pending
                    del self._inbox[: 3 * count]
                    self._stored += count
                    self._stored_bytes += size
            finally:
                channel.lock.release()
        if inbox:  # These jobs found the inbox not empty when they came, so they woke no worker.
            self.wakeups.work()
