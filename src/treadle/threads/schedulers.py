"""Ready-made ways for a cluster to choose a job's worker."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import TypeVar

from treadle.model.limits import refuse
from treadle.threads.pool import Scheduler, Worker

T = TypeVar("T")


def least_loaded(workers: Sequence[Worker[T]], job: T) -> Worker[T]:
    """Choose the worker that has the fewest jobs, counting a job that it is running."""
    return min(workers, key=attrgetter("load"))


def by_key(key: Callable[[T], Hashable]) -> Scheduler[T]:
    """Send jobs with equal keys to one worker, so that they run in order and never overlap."""
    if not callable(key):
        raise refuse("key", "a function that takes a job", key)

    def choose(workers: Sequence[Worker[T]], job: T) -> Worker[T]:
        # An int is its own hash. A tuple mixes the bits, so ids in steps of len(workers) still spread out.
        return workers[hash((key(job),)) % len(workers)]

    return choose
