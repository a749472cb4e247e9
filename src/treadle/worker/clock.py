"""The two clocks that a worker goes by: its machine's monotonic clock, and the store's."""

import time
from collections.abc import Callable

from treadle.engines.records import MICRO


class Clock:
    """Estimates the store's time, in seconds, as `monotonic()` plus `offset`. Tests pass their own `monotonic`."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.monotonic = monotonic
        self.offset = time.time() - monotonic()

    def now(self) -> float:
        """Return the estimate of the store's time."""
        return self.monotonic() + self.offset

    def adjust(self, store_time: int, sent: float) -> None:
        """Correct the estimate from a reply that has just arrived. Its request was `sent` at that monotonic time.

        The store read its clock at some point during the round trip, which gives a range of possible offsets. The
        offset changes only if it lies outside that range.
        """
        earliest, latest = store_time / MICRO - self.monotonic(), store_time / MICRO + 0.001 - sent
        self.offset = min(max(self.offset, earliest), latest)
