"""What a worker remembers while the system will not give it more threads or processes."""

import logging
import math
import time

log = logging.getLogger("treadle")

_WITHHOLD_FOR = 1.0


class Shortage:
    """Keeps track of the slots that are set aside because the system refuses to start threads or processes."""

    def __init__(self) -> None:
        self.reason: str | None = None  # why the last attempt to start one failed
        self._withheld = 0
        self._changed_at = 0.0
        self._starved_since = math.inf

    @property
    def starved_for(self) -> float:
        """For how many seconds the shortage has kept any job at all from running."""
        return max(0, time.monotonic() - self._starved_since)

    def note_refusal(self, reason: str, slots: int, *, any_running: bool) -> None:
        """Note that the system has refused, and that so many more slots are set aside."""
        if not self.reason:
            log.warning("The worker %s, so it runs fewer jobs at once for now", reason)
        self.reason, self._changed_at = reason, time.monotonic()
        self._withheld += slots
        self._starved_since = math.inf if any_running else min(self._starved_since, self._changed_at)

    def slots_to_try_again(self) -> int:
        """Give the slots back after a while. If nothing is refused for another while, the shortage is over."""
        if not self.reason or time.monotonic() < self._changed_at + _WITHHOLD_FOR:
            return 0
        if not self._withheld:
            self.reason, self._starved_since = None, math.inf
        slots, self._withheld, self._changed_at = self._withheld, 0, time.monotonic()
        return slots
