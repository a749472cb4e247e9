"""Lets outcomes wait briefly for the next exchange while jobs arrive in quick succession.

An exchange costs several times as much as a short job, so one that only reports an outcome is worth saving. But the
next job may itself be waiting for that outcome, as in a chain, or when a caller awaits each result before it enqueues
again. Any sign of that turns the delay off for a while.
"""

import math

from treadle.engines.records import Reply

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

    def note_exchange(self, now: float, reply: Reply, *, reported: bool, gated: bool) -> None:
        """Begin a new delay, if the jobs since the last exchange call for one.

        A claim that is `gated` calls for none, since a gate may be holding back a job until these have ended.
        """
        if _shows_a_waiter(reply) or (reported and self._has_waited_in_vain(now, reply)):
            self._off_until = now + _OFF_FOR
        # These jobs count only now, since the report itself may have let them go ahead.
        if reply.claims and not gated:
            self.note_arrival(now)
        gap, self._gap = self._gap, None
        is_steady = gap is not None and gap < _QUICK_SUCCESSION
        self.until = now + LONGEST_DELAY if is_steady and now > self._off_until else -math.inf

    def _has_waited_in_vain(self, now: float, reply: Reply) -> bool:
        """Whether a delay has run out, and jobs stopped coming during it.

        Where the store cannot tell that a caller waits, this is the only sign, so a shorter pause counts.
        """
        telling_pause = _QUICK_SUCCESSION if reply.awaited is None else LONGEST_DELAY
        return now >= self.until > -math.inf and now - self._last_arrival >= telling_pause


def _shows_a_waiter(reply: Reply) -> bool:
    """Whether a caller has waited for a reported job, or a claimed job has waited for another, as in a workflow."""
    details = reply.claims.details.values() if reply.claims else ()
    return bool(reply.awaited) or any(each.after for each in details)
