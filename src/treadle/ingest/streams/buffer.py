"""The jobs that a source has yielded and the store does not have yet."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from treadle.engines.ops import Alarm
from treadle.engines.records import MAX_BATCH_BYTES, Placement

NewJob: TypeAlias = tuple[Placement, bytes]

WAIT_FOR_CHECKPOINT = 0.05


class PendingWrite(Struct):
    """The jobs and the encoded cursor that one atomic insert will store.

    `checkpoints` is the number of checkpoints that the source had yielded when these were taken from the buffer.
    """

    jobs: list[NewJob]
    cursor: bytes | None
    checkpoints: int


class Buffer:
    """Collects a source's jobs, from any thread, while the previous write is being stored.

    A write ends at a checkpoint whenever possible. The first write waits up to `patience` seconds for a checkpoint.
    """

    def __init__(self, capacity: int, patience: float, on_change: Callable[[], None]) -> None:
        self.changed = Alarm()  # wakes the source
        self.closing = False
        self.checkpoints = self.checkpoints_stored = 0
        self._capacity = capacity
        self._patience = patience
        self._on_change = on_change
        self._lock = threading.Lock()
        self._jobs: list[NewJob] = []
        self._bytes = 0
        self._covered = 0
        self._cursor: bytes | None = None
        self._overdue_at = math.inf

    @property
    def overflowing(self) -> bool:
        return len(self._jobs) >= 2 * self._capacity or self._bytes >= 2 * MAX_BATCH_BYTES

    def add(self, job: NewJob) -> bool:
        """Add a job, or return False if there is no room. A closing buffer accepts every job, so that none is lost."""
        with self._lock:
            if (len(self._jobs) >= self._capacity or self._bytes >= MAX_BATCH_BYTES) and not self.closing:
                self._overdue_at = 0
                self._on_change()
                return False
            if not self._jobs:
                self._overdue_at = time.monotonic() + self._patience
                self._on_change()
            self._jobs.append(job)
            self._bytes += len(job[1])
            return True

    def add_checkpoint(self, cursor: bytes) -> None:
        """Record that the source can resume from `cursor`, once all the jobs so far are stored."""
        with self._lock:
            if self._cursor is None:
                self._on_change()
            self._cursor, self._covered = cursor, len(self._jobs)
            self.checkpoints += 1

    def until_ready(self) -> float:
        """Return the seconds until the next write should be taken. It is 0 or less if one is ready now."""
        return 0 if self._cursor is not None else self._overdue_at - time.monotonic()

    def take(self) -> PendingWrite | None:
        """Remove and return the next write, or return None if there is nothing to store."""
        with self._lock:
            if self._cursor is None and not self._jobs:
                return None
            end = len(self._jobs) if self._cursor is None else self._covered
            write = PendingWrite(self._jobs[:end], self._cursor, self.checkpoints)
            self._jobs, self._cursor = self._jobs[end:], None
            self._bytes = sum(len(body) for _, body in self._jobs)
            self._patience = WAIT_FOR_CHECKPOINT
            self._overdue_at = time.monotonic() + self._patience if self._jobs else math.inf
        self.changed.ring()
        return write

    def stored(self, write: PendingWrite) -> None:
        self.checkpoints_stored = write.checkpoints
        self.changed.ring()
