"""Lets outcomes wait briefly for the next exchange while jobs keep arriving in quick succession.

An exchange costs several times as much as a short job, so one that only reports an outcome is worth saving. But the
next job may itself be waiting for that outcome, as in a chain, or when a caller awaits each result before it enqueues
again. Any sign of that turns the delay off for a while.
"""

import math

from treadle.engines.records import Reply
from treadle.worker.dispatch.arrivals import Arrivals

LONGEST_DELAY = 0.01
_QUICK_SUCCESSION = LONGEST_DELAY / 2
_OFF_FOR = 1.0


class ReportDelay:
    """Works out `until`, the monotonic time before which outcomes alone are no reason for an exchange."""

    def __init__(self, arrivals: Arrivals) -> None:
        self.until = -math.inf
        self._arrivals = arrivals
        self._last_exchange = self._off_until = self._waiters_until = -math.inf

    def look_for_waiters(self, now: float, reply: Reply, *, reported: bool) -> None:
        """Turn the delay off if something may have waited for an outcome.

        Call this before the reply's jobs count as an arrival, since the report itself may have let them go ahead.
        """
        has_run_out = reported and now >= self.until > -math.inf
        pause = now - self._arrivals.last
        if reply.awaited == "unknown":  # The only sign is then that jobs stopped coming during the delay.
            waited_in_vain = has_run_out and pause >= _QUICK_SUCCESSION
        else:
            waited_in_vain = has_run_out and pause >= LONGEST_DELAY and not reply.claims
        if shows_a_waiter := _shows_a_waiter(reply):
            self._waiters_until = now + _OFF_FOR
        if shows_a_waiter or waited_in_vain or reply.awaited == "maybe":
            self._off_until = now + _OFF_FOR

    def has_waiters(self, now: float) -> bool:
        """Whether a recent reply has shown for certain that something waits for an outcome.

        Weaker signs do not count, since they are common in an overload, when a worker most needs its rests.
        """
        return now < self._waiters_until

    def begin(self, now: float) -> None:
        """Begin a new delay after an exchange, if the jobs since the one before it call for that."""
        arrivals = self._arrivals
        is_quick = arrivals.last > self._last_exchange and arrivals.gap < _QUICK_SUCCESSION
        is_worthwhile = is_quick and arrivals.are_steady and now > self._off_until
        self.until = now + LONGEST_DELAY if is_worthwhile else -math.inf
        self._last_exchange = now


def _shows_a_waiter(reply: Reply) -> bool:
    """Whether a caller has waited for a reported job, or a claimed job has waited for another, as in a workflow."""
    details = reply.claims.details.values() if reply.claims else ()
    return reply.awaited == "yes" or any(each.after for each in details)
