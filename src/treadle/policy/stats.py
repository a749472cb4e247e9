"""How statistics are stored: as rows of counters that add up, for periods of several lengths.

A row is the outcome counts, then the histogram of run times, then that of wait times.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import repeat
from typing import TypeAlias

from treadle.model.stats import BOUNDS, Histogram, OutcomeCounts
from treadle.policy.history import last_entry

Row: TypeAlias = list[float]

OUTCOMES = OutcomeCounts.__struct_fields__
TOTALS = "totals"
TOTALS_KEPT = 30 * 86_400  # seconds after a task last ran, so that short-lived queues do not pile up
TIMEOUTS, CRASHES = "timeouts", "crashes"  # These tables have one counter for each line.
LOST_WORKERS = "lost workers"  # This has one row of that name, with one counter.
SPANS = {5: 900, 30: 3600, 300: 86_400}
"""For each length of period in the history, how far back it is kept."""

_HISTOGRAM = len(BOUNDS) + 2
EMPTY: Row = [0] * (len(OUTCOMES) + 2 * _HISTOGRAM)


def make_row(outcomes: Iterable[int], run_times: list[float], wait_times: list[float]) -> Row:
    return [*outcomes, *_histogram(run_times), *_histogram(wait_times)]


def _histogram(values: list[float]) -> Row:
    values.sort()
    below_zero = bisect_right(values, 0)  # two clocks can disagree by a little
    return [*map(bisect_right, repeat(values), BOUNDS), len(values), sum(values) - sum(values[:below_zero])]


def add_rows(rows: Iterable[Row]) -> Row:
    return list(map(sum, zip(*rows, strict=True)))


def read_row(row: Row) -> tuple[OutcomeCounts, Histogram, Histogram]:
    whole = tuple(map(int, row))
    run, wait = len(OUTCOMES), len(OUTCOMES) + _HISTOGRAM
    return (
        OutcomeCounts(*whole[:run]),
        Histogram(whole[run : wait - 2], whole[wait - 2], row[wait - 1]),
        Histogram(whole[wait:-2], whole[-2], row[-1]),
    )


def waiting_since(created: float, due: float, history: str) -> float:
    """Return when a job last became ready to run: when it was stored, came due or was put back."""
    return max(created, due, last_entry(history).finished if history else 0)
