"""Lets outcomes wait briefly for the next exchange while jobs arrive in quick succession.

An exchange costs several times as much as a short job, so one that only reports an outcome is worth saving. But the
next job may itself be waiting for that outcome, as when a caller awaits each result before it enqueues again. Any sign
of that turns the delay off for a while.
"""

import math

LONGEST_DELAY = 0.01
_QUICK_SUCCESSION = LONGEST_DELAY / 2
_OFF_FOR = 1.0


class ReportDelay:
    """Works out `until`, the monotonic time before which outcomes alone are no reason for an exchange."""

    def __init__(self) -> None:
        self.until = -math.inf
        self._last_arrival = -math.inf
        # The time between the last two arrivals, if a job has come since the last exchange.
        self._gap: float | None = None
        self._off_until = -math.inf

    def note_arrival(self, now: float) -> None:
        self._gap, self._last_arrival = now - self._last_arrival, now

    def note_exchange(self, now: float, *, reported: bool, awaited: bool | None) -> None:
        """Begin a new delay, if the jobs since the last exchange call for one. `awaited` is as in `Reply`."""
        gap, self._gap = self._gap, None
        # Where the store cannot tell that a caller waits, the only sign is that jobs stopped coming during the delay.
        telling_pause = _QUICK_SUCCESSION if awaited is None else LONGEST_DELAY
        has_run_out = reported and now >= self.until > -math.inf
        waited_in_vain = has_run_out and now - self._last_arrival >= telling_pause
        if awaited or waited_in_vain:
            self._off_until = now + _OFF_FOR
        is_steady = gap is not None and gap < _QUICK_SUCCESSION
        self.until = now + LONGEST_DELAY if is_steady and now > self._off_until else -math.inf
