"""Decides how many jobs a worker claims beyond its free slots, and how long it lets jobs collect between exchanges.

Both follow from what was just measured, so short jobs are claimed by the hundred and long ones only for free slots.
"""

import math

from treadle.worker.clock import Clock
from treadle.worker.dispatch.arrivals import Arrivals
from treadle.worker.dispatch.rivals import Rivals
from treadle.worker.execution.slots import Slots

HAND_BACK_AFTER = 0.04  # A prefetched job that has not started in this many seconds goes back to the store.
_MOST_JOBS = 2000
_LEAST_WORK, _MOST_WORK = 0.01, 0.028  # seconds of work to prefetch
_SMALL_CLAIM = 64  # jobs
_FLOOD_CLAIM, _FLOOD_LASTS = 8, 0.05  # jobs, and seconds
_SHORTEST_DELAY, _LONGEST_DELAY = 0.0005, 0.01


class Prefetch:
    """Sizes the next claim, from how quickly jobs have finished and how long exchanges have taken."""

    def __init__(self, slots: Slots, clock: Clock, arrivals: Arrivals, rivals: Rivals) -> None:
        self._slots = slots
        self._clock = clock
        self._arrivals = arrivals
        self._rivals = rivals
        self._jobs = 0  # how many to hold beyond the free slots
        self._work = _LEAST_WORK  # for how many seconds those jobs should keep the slots busy
        self._largest_claim = _MOST_JOBS
        self._delay = _SHORTEST_DELAY
        self._quickest_exchange = math.inf
        self._flooded_until = -math.inf
        self._start_measuring()

    @property
    def in_flood(self) -> bool:
        """Whether jobs have lately come many at a time. Claiming those together costs less than a handover of each."""
        return self._clock.monotonic() < self._flooded_until

    def jobs_to_claim(self, waiting: int) -> int:
        """How many jobs the next claim should ask for, when so many claimed jobs are waiting for a slot.

        It takes at most half of the prefetch, so that one half runs while the other is being fetched.
        """
        slots = self._slots
        room = slots.free + self._jobs - waiting
        return max(0, min(room, slots.count + self._jobs // 2, max(slots.free, self._largest_claim)))

    def batching_delay(self, claimed: int, *, lost_race: bool) -> float:
        """How long to wait after an exchange that emptied the queues, so that the next one serves more jobs.

        Waiting helps only if jobs keep arriving faster than one for each exchange, or if other workers get them first.
        Rivals each wait longer, so that together they exchange about as often as one worker would.
        """
        is_behind = self._arrivals.are_steady and 1 < claimed < _SMALL_CLAIM
        return min(self._delay * self._rivals.count, _LONGEST_DELAY) if lost_race or is_behind else 0

    def note_exchange(self, took: float, claimed: int, reported: int, *, cut: bool) -> None:
        if claimed >= _FLOOD_CLAIM:
            self._flooded_until = self._clock.monotonic() + _FLOOD_LASTS
        # Each half of the prefetch should last through an exchange, with time to spare.
        self._work = min(max(_LEAST_WORK, 4 * took), _MOST_WORK)
        # A small exchange that is slow shows that the store or the machine is overloaded, so the delay grows.
        self._quickest_exchange = min(self._quickest_exchange, took)
        if claimed + reported < 2 * _SMALL_CLAIM:
            wanted = min(_SHORTEST_DELAY + 4 * (took - self._quickest_exchange), _LONGEST_DELAY)
            self._delay += (wanted - self._delay) / 4
        # What the store cuts from a claim is wasted work for it, so after a cut the claims grow again only slowly.
        if cut:
            self._largest_claim = claimed
        elif claimed >= self._largest_claim:
            self._largest_claim = min(claimed + claimed // 2 + 1, _MOST_JOBS)

    def note_finished(self, jobs: int, run_time: float) -> None:
        """Measure the rate at which jobs finish, by the elapsed time or by their run times, whichever is slower.

        Run times alone mislead when jobs share a core, and the elapsed time alone when long jobs end together.
        """
        self._finished += jobs
        self._run_time += run_time
        elapsed, slots = self._clock.monotonic() - self._since, self._slots.count
        if self._finished >= max(slots, self._jobs) or elapsed > _MOST_WORK:
            rate = self._finished / max(elapsed, self._run_time / slots, 1e-6)
            self._jobs = min(int(rate * self._work), _MOST_JOBS)
            self._start_measuring()

    def reset(self) -> None:
        """Claim only for free slots, until the rate has been measured again."""
        self._jobs, self._finished, self._run_time = 0, 0, 0.0

    def _start_measuring(self) -> None:
        self._since, self._finished, self._run_time = self._clock.monotonic(), 0, 0.0
