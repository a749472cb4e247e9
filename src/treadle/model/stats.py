"""What users see of the statistics that workers keep. Durations are seconds."""

from bisect import bisect_left
from datetime import datetime

from msgspec import Struct

BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21_600)
"""The upper bounds of every histogram's buckets."""


class OutcomeCounts(Struct, frozen=True):
    """How attempts ended. `failed` is for good; `interrupted` is by a cancel or a shutdown."""

    completed: int = 0
    retried: int = 0
    failed: int = 0
    postponed: int = 0
    interrupted: int = 0


class Histogram(Struct, frozen=True):
    """`at_most[i]` of the `count` values were no larger than `BOUNDS[i]`, as Prometheus counts them."""

    at_most: tuple[int, ...]
    count: int
    sum: float

    @property
    def mean(self) -> float | None:
        return self.sum / self.count if self.count else None

    def quantile(self, share: float) -> float | None:
        """An estimate, which takes values to be spread evenly within their bucket."""
        if not self.count:
            return None
        rank = max(share * self.count, 1e-9)
        if (bucket := bisect_left(self.at_most, rank)) == len(BOUNDS):
            return BOUNDS[-1]
        low, below = (BOUNDS[bucket - 1], self.at_most[bucket - 1]) if bucket else (0, 0)
        return low + (BOUNDS[bucket] - low) * (rank - below) / (self.at_most[bucket] - below)


class TaskStats(Struct, frozen=True):
    """Every attempt so far at one task in one queue. An attempt waits from when it is due until it starts."""

    queue: str
    task: str
    outcomes: OutcomeCounts
    run_time: Histogram
    wait_time: Histogram


class Period(Struct, frozen=True):
    """The attempts, of all tasks, that ended in the `seconds` from `start`."""

    start: datetime
    seconds: int
    outcomes: OutcomeCounts
    run_time: Histogram
    wait_time: Histogram

    @property
    def throughput(self) -> float:
        """Completed jobs a second."""
        return self.outcomes.completed / self.seconds
