"""Keeps a worker's lease while its dispatcher is busy, as it is during the transfer of large arguments."""

import threading
from contextlib import suppress

from treadle.engines import ops
from treadle.engines.records import MICRO
from treadle.model.errors import StoreError
from treadle.worker.context import WorkerContext


class Lease:
    """Renews the lease when exchanges, which also renew it, fall behind."""

    def __init__(self, context: WorkerContext) -> None:
        self._clock = context.clock
        self._engine = context.engine
        self._session = context.session
        self._lease = context.settings.lease
        self._interval = context.settings.heartbeat
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._renewed_at = -context.settings.lease  # when the last renewal that succeeded was sent
        self._unbroken_since = 0.0  # The lease may have run out on any claim that was sent before this.

    def renewed(self, sent: float) -> None:
        """Note that a request which was sent at this monotonic time has renewed the lease."""
        with self._lock:
            if (now := self._clock.monotonic()) > self._renewed_at + self._lease:
                self._unbroken_since = now - self._lease
            self._renewed_at = max(self._renewed_at, sent)

    def has_held_since(self, sent: float) -> bool:
        """Whether the lease cannot have run out since the renewal that was sent at this time."""
        return sent >= self._unbroken_since and self._clock.monotonic() <= self._renewed_at + self._lease

    def run(self) -> None:
        """Run on a thread of its own until `close`."""
        while not self._closing.wait(self._interval):
            if (sent := self._clock.monotonic()) > self._renewed_at + 1.5 * self._interval:
                with suppress(StoreError):  # The dispatcher reports an outage.
                    ops.run(self._engine.renew([self._session], round(self._lease * MICRO)))
                    self.renewed(sent)

    def close(self) -> None:
        self._closing.set()
