"""What users see of the statistics that workers keep. Durations are seconds."""

from bisect import bisect_left
from datetime import datetime

from msgspec import Struct

BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21_600)
"""The upper bounds of every histogram's buckets."""


class OutcomeCounts(Struct, frozen=True):
    """The number of attempts that ended in each way.

    `failed` counts only final failures, and `retried` the others. `interrupted` attempts met a cancel or a
    shutdown.
    """

    completed: int = 0
    retried: int = 0
    failed: int = 0
    postponed: int = 0
    interrupted: int = 0


class Histogram(Struct, frozen=True):
    """A distribution of durations, with cumulative buckets as in Prometheus.

    There were `count` values, which add up to `sum`. `at_most[i]` of them were no larger than the bound of
    bucket `i`. In seconds, the bounds are 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300,
    900, 3600 and 21600.
    """

    at_most: tuple[int, ...]
    count: int
    sum: float

    @property
    def mean(self) -> float | None:
        """The average value, or None if there are no values."""
        return self.sum / self.count if self.count else None

    def quantile(self, share: float) -> float | None:
        """Estimate the value that this share of the values lie below, such as 0.95. Returns None if there are none.

        The estimate assumes that values are spread evenly within their bucket.
        """
        if not self.count:
            return None
        rank = max(share * self.count, 1e-9)
        if (bucket := bisect_left(self.at_most, rank)) == len(BOUNDS):
            return BOUNDS[-1]
        low, below = (BOUNDS[bucket - 1], self.at_most[bucket - 1]) if bucket else (0, 0)
        return low + (BOUNDS[bucket] - low) * (rank - below) / (self.at_most[bucket] - below)


class TaskStats(Struct, frozen=True):
    """The statistics of all attempts so far at one task in one queue.

    An attempt's wait is the time from when it was due until it started. Of the attempts that were retried or have
    failed, `timeouts` ran out of time, and `crashes` lost their isolated process.
    """

    queue: str
    task: str
    outcomes: OutcomeCounts
    run_time: Histogram
    wait_time: Histogram
    timeouts: int = 0
    crashes: int = 0


class Period(Struct, frozen=True):
    """The statistics of the attempts, of all tasks, that ended within `seconds` after `start`."""

    start: datetime
    seconds: int
    outcomes: OutcomeCounts
    run_time: Histogram
    wait_time: Histogram

    @property
    def throughput(self) -> float:
        """The number of jobs that were completed per second."""
        return self.outcomes.completed / self.seconds
