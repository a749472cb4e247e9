"""How a worker spaces its exchanges, by what was just measured.

It claims some milliseconds of work beyond its free slots. And where jobs trickle in faster than one an exchange,
it lets some gather: for longer, the more the store or the machine is struggling.
"""

import math
import time

HAND_BACK_AFTER = 0.04
TRICKLE = 64  # jobs in a claim
_MAX_AHEAD = 2000
_SHORTEST, _LONGEST = 0.01, 0.028
_LEAST_GATHER, _MOST_GATHER = 0.0005, 0.01


class Pace:
    def __init__(self, slots: int) -> None:
        self.ahead = 0
        self.most = _MAX_AHEAD  # jobs to ask for, when that is more than the free slots
        self.slots = slots
        self.gather_for = _LEAST_GATHER
        self._quickest = math.inf
        self._horizon = _SHORTEST
        self._since = time.monotonic()
        self._finished = 0
        self._busy = 0.0

    def exchanged(self, took: float, jobs: int) -> None:
        """Work is fetched half at a time, and each half should last through an exchange with time to spare."""
        self._horizon = min(max(_SHORTEST, 4 * took), _LONGEST)
        self._quickest = min(self._quickest, took)
        if jobs < 2 * TRICKLE:  # a large exchange is slow with nothing struggling
            delayed = min(_LEAST_GATHER + 4 * (took - self._quickest), _MOST_GATHER)
            self.gather_for += (delayed - self.gather_for) / 4

    def claimed(self, jobs: int, *, cut: bool) -> None:
        """What the store cuts from a claim is wasted work for it, so after a cut the claims grow again only slowly."""
        if cut:
            self.most = jobs
        elif jobs >= self.most:
            self.most = min(jobs + jobs // 2 + 1, _MAX_AHEAD)

    def finished(self, count: int, run_time: float) -> None:
        """Run times alone mislead when jobs share a core, and the rate alone when long jobs end together."""
        self._finished += count
        self._busy += run_time
        now = time.monotonic()
        if self._finished >= max(self.slots, self.ahead) or now > self._since + _LONGEST:
            rate = self._finished / max(now - self._since, self._busy / self.slots, 1e-6)
            self.ahead = min(int(rate * self._horizon), _MAX_AHEAD)
            self._since, self._finished, self._busy = now, 0, 0.0

    def slow_down(self) -> None:
        self.ahead, self._finished, self._busy = 0, 0, 0.0
