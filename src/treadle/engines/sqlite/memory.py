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
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Condition, Group, Inserted
from treadle.engines.sqlite.batches import insert_call
from treadle.engines.sqlite.database import Channel, Database, call
from treadle.engines.sqlite.engine import SQLiteEngine

_KEY_DRIFT = 1000  # how far a key may fall behind the time, so that its job can join the last group


class MemoryEngine(SQLiteEngine):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._groups: list[Group] = []
        self._first_keys: list[int] = []
        self._jobs = self._bytes = self._last_key = self._clock_offset = 0
        reset_in_child(self, MemoryEngine._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def insert(self, groups: Sequence[Group], condition: Condition | None = None) -> Op[list[Inserted]]:
        if condition or len(groups) != 1 or not groups[0].placement.plain:
            with self._lock:
                first_keys = [self._reserve(len(group.bodies), self._now()) for group in groups]
            return (yield from self._insert(groups, first_keys, condition))
        if self._jobs >= MAX_BATCH_JOBS or self._bytes >= MAX_BATCH_BYTES:
            yield Blocking(self._use, self.database.durable, lambda connection: None)
        return [Inserted(self._append(groups[0]), True)]

    def _append(self, group: Group) -> int:
        now, count = self._now(), len(group.bodies)
        with self._lock:
            was_empty = not self._groups
            last = None if was_empty else self._groups[-1]
            if (
                last
                and last.placement == group.placement
                and self._first_keys[-1] + len(last.bodies) > self._last_key > now - _KEY_DRIFT
            ):
                first = self._reserve(count, 0)
                last.bodies += group.bodies
            else:
                self._first_keys.append(first := self._reserve(count, now))
                self._groups.append(Group(group.placement, list(group.bodies)))
            self._jobs += count
            self._bytes += sum(map(len, group.bodies))
        if was_empty:
            self.signals.work()
        return first

    def _now(self) -> int:
        return time.time_ns() // 1_000_000 * 1000 + self._clock_offset  # in milliseconds, like SQLite's clock

    def _reserve(self, count: int, now: int) -> int:
        first = max(now, self._last_key + 1)
        self._last_key = first + count - 1
        return first

    def advance_clock(self, by: int) -> Op[None]:
        yield from super().advance_clock(by)
        self._clock_offset += by

    def _use(self, channel: Channel, action: Callable[..., Any], *args: Any) -> Any:
        return channel.use(self._after_the_inbox, action, *args)

    def _after_the_inbox(self, connection: apsw.Connection, action: Callable[..., Any], *args: Any) -> Any:
        if self._groups:
            with self._lock:
                groups, first_keys = self._groups, self._first_keys
                self._groups, self._first_keys, self._jobs, self._bytes = [], [], 0, 0
            call(connection, *insert_call(groups, first_keys, None))
        return action(connection, *args)
