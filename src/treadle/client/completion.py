"""`as_completed`: gives many jobs back in the order in which they end."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Generic, Self, TypeVar

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.client.tickets import Ticket
from treadle.client.waiting import Poller
from treadle.engines.ops import Op, arun, run
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.model import limits
from treadle.model.errors import ResultTimeout
from treadle.model.limits import Duration

R = TypeVar("R")


class AsCompleted(Generic[R]):
    """An iterator of jobs as they end, blocking or asyncio. Its length is the number of jobs that it was given.

    It goes round the jobs that it has not given yet, and asks the store about a piece of them at a time. It does not
    subscribe to their ends, which would slow the workers down.
    """

    def __init__(self, jobs: Iterable[Job[R]], timeout: Duration | None) -> None:
        self._timeout = limits.timeout(timeout)
        self._deadline = time.monotonic() + self._timeout
        if not isinstance(jobs, Iterable):
            raise limits.refuse("jobs", "a list of jobs", jobs)
        self._unfinished = list(jobs)  # The jobs of the next round.
        for job in self._unfinished:
            if not isinstance(job, Job):
                raise limits.refuse("Each of the jobs", "a Job, as enqueue() or app.job(id) returns it", job)
        self._total = self._left = len(self._unfinished)
        self._poller = Poller(self._unfinished[0].client.wait_guards if self._unfinished else [])
        self._round: deque[list[Job[R]]] = deque()
        self._ended: deque[Job[R]] = deque()

    def __len__(self) -> int:
        return self._total

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Job[R]:
        if not self._left:
            raise StopIteration
        if not self._ended:
            run(self._wait())
        self._left -= 1
        return self._ended.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Job[R]:
        if not self._left:
            raise StopAsyncIteration
        if not self._ended:
            await arun(self._wait())
        self._left -= 1
        return self._ended.popleft()

    def _wait(self) -> Op[None]:
        awaited = (self._round[0] if self._round else self._unfinished)[0]
        if not (yield from self._poller.until(self._look, awaited.key, self._deadline)):
            raise ResultTimeout(
                f"{self._left:,} of {self._total:,} jobs have not ended after {self._timeout:g} s."
            )

    def _look(self) -> Op[bool]:
        """Ask about pieces until one has jobs that have ended, or every job has been asked about."""
        unasked = self._left
        while unasked > 0 and not self._ended:
            if not self._round:
                self._round, self._unfinished = _in_pieces(self._unfinished), []
            piece = self._round[0]
            client, keys = piece[0].client, [job.key for job in piece]
            if Ticket in map(type, keys):
                for position, key in enumerate(keys):
                    keys[position] = yield from client.redeem(key)
            ended = set((yield from client.engine.ended(keys)))
            for job, key in zip(self._round.popleft(), keys, strict=True):
                (self._ended if key in ended else self._unfinished).append(job)
            unasked -= len(piece)
        return bool(self._ended)


def _in_pieces(jobs: list[Job[R]]) -> deque[list[Job[R]]]:
    """Split jobs into pieces that one store can be asked about in one call."""
    by_client = defaultdict[Client, list[Job[R]]](list)
    for job in jobs:
        by_client[job.client].append(job)
    return deque(
        own[at : at + MAX_BATCH_JOBS]
        for own in by_client.values()
        for at in range(0, len(own), MAX_BATCH_JOBS)
    )


def as_completed(jobs: Iterable[Job[R]], timeout: Duration | None = None) -> AsCompleted[R]:
    """Iterate over jobs as they complete, fail or are cancelled, with `for` or `async for`.

    A job that is gone counts as ended. Raises ResultTimeout if some have not ended when `timeout` has passed.
    """
    return AsCompleted(jobs, timeout)


def aas_completed(jobs: Iterable[Job[R]], timeout: Duration | None = None) -> AsCompleted[R]:
    """The asyncio form of `as_completed`, for `async for`."""
    return AsCompleted(jobs, timeout)
