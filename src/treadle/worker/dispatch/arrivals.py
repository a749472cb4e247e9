"""Tells a steady flow of jobs from a few that come together.

Only a flow repays a delay that saves exchanges. A few jobs are often the work of one request, whose caller is waiting.
"""

import math

STEADY_AFTER = 32  # arrivals
_LULL = 0.1  # A pause of this many seconds ends a flow.


class Arrivals:
    """Counts the handovers and the claims that bring a worker jobs. Its times are on the monotonic clock."""

    def __init__(self) -> None:
        self.last = -math.inf
        self.gap = math.inf  # between the last two
        self._since_lull = 0

    def note(self, now: float) -> None:
        self.gap, self.last = now - self.last, now
        self._since_lull = self._since_lull + 1 if self.gap < _LULL else 1

    @property
    def are_steady(self) -> bool:
        return self._since_lull > STEADY_AFTER
