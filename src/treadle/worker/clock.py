"""The store's time, as one worker process knows it."""

import time

from treadle.engines.records import MICRO


class StoreClock:
    """Adding `offset` to this machine's monotonic time gives the store's time, in seconds."""

    def __init__(self) -> None:
        self.offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self.offset

    def adjust(self, store_time: int, sent: float) -> None:
        """Learn from a reply that has just come to a request that was `sent` at that monotonic time.

        The store read its clock at some point during the trip, so the offset moves only as far as that proves.
        """
        earliest, latest = store_time / MICRO - time.monotonic(), store_time / MICRO + 0.001 - sent
        self.offset = min(max(self.offset, earliest), latest)
