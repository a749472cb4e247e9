"""`as_completed`: gives many jobs back in the order in which they end."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from itertools import compress
from operator import not_
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from treadle.client.waiting import Guards, Poller
from treadle.engines.ops import Op, arun, run
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.model import limits
from treadle.model.errors import ResultTimeout
from treadle.model.limits import Duration

if TYPE_CHECKING:
    import asyncio


class Source(Protocol):
    """Where jobs are asked about: a store, or a server's HTTP API."""

    wait_guards: Guards

    def have_ended(self, names: list[Any], /) -> Op[list[bool]]:
        """Say of each of up to MAX_BATCH_JOBS jobs whether it has finished or is gone."""


class Handle(Protocol):
    """A `Job` or a `RemoteJob`."""

    def whereabouts(self) -> tuple[Source, Any]:
        """Return the job's source, and the name by which that knows the job."""


J = TypeVar("J", bound=Handle)


class AsCompleted(Generic[J]):
    """An iterator of jobs as they end, blocking or asyncio. Its length is the number of jobs that it was given.

    It goes round the jobs that it has not given yet, and asks the store about a piece of them at a time. It does not
    subscribe to their ends, which would slow the workers down.

    Several threads, or several asyncio tasks, may share it.
    """

    def __init__(self, jobs: Iterable[J], timeout: Duration | None) -> None:
        self._timeout = limits.timeout(timeout)
        self._deadline = time.monotonic() + self._timeout
        if not isinstance(jobs, Iterable):
            raise limits.refuse("jobs", "a list of jobs", jobs)
        self._unfinished = _in_pieces(jobs)  # in the order in which they will be asked about
        self._total = self._left = sum(map(len, self._unfinished))
        self._poller = Poller(_source_of(self._unfinished[0]).wait_guards if self._unfinished else [])
        self._ended: deque[J] = deque()
        self._for_threads = threading.Lock()

    def __len__(self) -> int:
        return self._total

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> J:
        with self._for_threads:
            if not self._left:
                raise StopIteration
            if not self._ended:
                run(self._wait())
            return self._take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> J:
        async with self._for_tasks:
            if not self._left:
                raise StopAsyncIteration
            if not self._ended:
                await arun(self._wait())
            return self._take()

    @cached_property
    def _for_tasks(self) -> "asyncio.Lock":
        import asyncio  # A program that only enqueues starts sooner without it.

        return asyncio.Lock()

    def _take(self) -> J:
        self._left -= 1
        return self._ended.popleft()

    def _wait(self) -> Op[None]:
        _, awaited = self._unfinished[0][0].whereabouts()
        if not (yield from self._poller.until(self._look, awaited, self._deadline)):
            raise ResultTimeout(
                f"{self._left:,} of {self._total:,} jobs have not ended after {self._timeout:g} s."
            )

    def _look(self) -> Op[bool]:
        """Ask about pieces until one has jobs that have ended, or every job has been asked about."""
        for _ in range(len(self._unfinished)):
            piece = self._unfinished[0]
            ended = yield from _source_of(piece).have_ended([job.whereabouts()[1] for job in piece])
            self._ended += compress(piece, ended)
            self._unfinished.popleft()
            self._ask_again_later(list(compress(piece, map(not_, ended))))
            if self._ended:
                return True
        return False

    def _ask_again_later(self, piece: list[J]) -> None:
        """Put jobs at the back. They join the last piece if they can, so that small pieces do not pile up."""
        last = self._unfinished[-1] if self._unfinished else []
        if (
            piece
            and last
            and _source_of(last) is _source_of(piece)
            and len(last) + len(piece) <= MAX_BATCH_JOBS
        ):
            last += piece
        elif piece:
            self._unfinished.append(piece)


def _source_of(piece: list[J]) -> Source:
    return piece[0].whereabouts()[0]


def _in_pieces(jobs: Iterable[J]) -> deque[list[J]]:
    """Split jobs into pieces that one source can be asked about in one call."""
    pieces, last_of = deque[list[J]](), dict[Source, list[J]]()
    for job in jobs:
        if not hasattr(job, "whereabouts"):
            raise limits.refuse("Each of the jobs", "a Job, as enqueue() or app.job(id) returns it", job)
        source, _ = job.whereabouts()
        if (piece := last_of.get(source)) is None or len(piece) == MAX_BATCH_JOBS:
            pieces.append(piece := [])
            last_of[source] = piece
        piece.append(job)
    return pieces


def as_completed(jobs: Iterable[J], timeout: Duration | None = None) -> AsCompleted[J]:
    """Iterate over jobs as they complete, fail or are cancelled, with `for` or `async for`.

    A job that is gone counts as ended. Raises ResultTimeout if some have not ended when `timeout` has passed. The
    handles of the HTTP client work too.
    """
    return AsCompleted(jobs, timeout)


def aas_completed(jobs: Iterable[J], timeout: Duration | None = None) -> AsCompleted[J]:
    """The asyncio form of `as_completed`, for `async for`."""
    return AsCompleted(jobs, timeout)
