"""Whether a job's cost stays flat as the backlog, the history and the number of lanes grow.

Every size has a store and a warm worker of its own. They take turns to drain a slice, and are then topped up.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import at_median_ratio, empty_store
from benchmarks.rows import Row

SLICE, SLICE_IN_LANES = 20_000, 8000  # jobs; each takes about a quarter of a second
CHUNK = 50_000
ARGUMENTS = ("x" * 16,)
PATIENCE = 120
TARGET = 0.8


class Site:
    """A store whose queue is paused, except while a slice of it is timed."""

    def __init__(self, url: str, backlog: int, history: int | None = None, lanes: int | None = None) -> None:
        self.app = treadle.App(url, keep=treadle.Keep(jobs=history or 10**9))
        self._backlog, self._history, self._queue = backlog, history, self.app.queue()
        self._slice = SLICE_IN_LANES if lanes else SLICE
        self._lanes = lanes and itertools.cycle(range(lanes))
        self._task = self.app.task(name="job", lane_limit=lanes and treadle.Limit(running=1))(self._job)
        self._starts, self._goal, self._reached, self._reached_at = (
            itertools.count(1),
            0,
            threading.Event(),
            0.0,
        )
        if history:
            self._add(history)
            self.app.worker().run(burst=True)
        self._queue.pause()

    def drain_rate(self) -> float:
        """A backlog smaller than the slice is topped up and drained again, until as many jobs have run."""
        jobs = min(self._backlog, self._slice)
        return self._slice / sum(self._seconds_to_start(jobs) for _ in range(self._slice // jobs))

    def _seconds_to_start(self, jobs: int) -> float:
        deadline = time.monotonic() + PATIENCE
        while (counts := self._queue.counts())["processing"] or not self._is_pruned(counts["completed"]):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the store did not come to rest in {PATIENCE} s: {counts}")
            self._queue.pause()  # This wakes the worker, which prunes only after an exchange.
            time.sleep(0.01)
        self._add(self._backlog - counts["pending"] - counts["waiting"])
        self._starts, self._goal = itertools.count(1), jobs
        self._reached.clear()
        began = time.perf_counter()
        self._queue.resume()
        if not self._reached.wait(PATIENCE):
            raise RuntimeError(f"{jobs:,} jobs did not start in {PATIENCE} s")
        self._queue.pause()
        return self._reached_at - began

    def _is_pruned(self, completed: int) -> bool:
        return not self._history or 0.9 <= completed / self._history <= 1.1

    def _job(self, text: str) -> None:
        if next(self._starts) == self._goal:
            self._reached_at = time.perf_counter()
            self._reached.set()

    def _add(self, jobs: int) -> None:
        for done in range(0, jobs, CHUNK):
            self._task.enqueue_many(self._call() for _ in range(min(CHUNK, jobs - done)))

    def _call(self):
        return self._task.using(lane=next(self._lanes)).prepare(*ARGUMENTS) if self._lanes else ARGUMENTS


def growing(
    what: str, sizes: Sequence[int], site_of: Callable[[str, int], Site], plan: Plan
) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        sites = {size: site_of(stack.enter_context(empty_store(plan.engine)), size) for size in sizes}
        for site in sites.values():
            stack.enter_context(site.app.worker())
            site.drain_rate()
        rounds = [{size: site.drain_rate() for size, site in sites.items()} for _ in range(3 * plan.rounds)]
    for before, size in itertools.pairwise(sizes):
        ours, theirs = at_median_ratio([(rates[size], rates[before]) for rates in rounds])
        yield Row(f"drain with {what.format(size)}, jobs/s", ours, f"that with {before:,}", theirs, TARGET)


def with_history(url: str, jobs: int) -> Site:
    """It is at its cap, so a job is pruned for each that ends."""
    return Site(url, 2 * SLICE, history=jobs)


def with_lanes(url: str, lanes: int) -> Site:
    """Each runs one job at a time, and none is ever empty."""
    return Site(url, 200_000, lanes=lanes)


GROWTHS = {
    "backlog": ("a backlog of {:,}", (1000, 10_000, 100_000, 1_000_000, 5_000_000), Site),
    "history": ("a full history of {:,}", (10_000, 100_000, 1_000_000), with_history),
    "lanes": ("{:,} lanes", (1000, 10_000, 100_000), with_lanes),
}
CASES = apart(*(Case(name, partial(growing, *growth)) for name, growth in GROWTHS.items()))
