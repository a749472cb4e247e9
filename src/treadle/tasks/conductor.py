"""Decides which of a job's concurrent steps and waits goes next, and when the job goes to sleep."""

import asyncio
import logging
import time
from bisect import insort
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeAlias

from treadle.tasks.awaiting import awaits_other_tasks
from treadle.tasks.end_order import EndOrder
from treadle.tasks.waits import Unarrived

log = logging.getLogger("treadle")

Task: TypeAlias = asyncio.Task[Any]

# The end of one task takes two or three turns of the event loop to pass through `gather` and reach the next task.
_QUIET_TURNS = 10
# A task that awaits something else may be on its way to a step, or may be a library's and never end. It gets this long.
_PATIENCE = 5.0
_POLL = 0.02  # Nothing announces that such a task has begun to wait for other tasks, so it is looked at this often.
_LOOK_AGAIN_AFTER, _MOST_LOOKS_A_SECOND = 0.25, 200


class JobTasks(Protocol):
    """A job's own asyncio task, and the unfinished ones that it has started outside its steps."""

    asyncio_task: asyncio.Task[None] | None
    subtasks: set[Task] | None

    @property
    def id(self) -> str: ...


class Place(NamedTuple):
    """Where a step or wait stands in the queue for a turn. The lowest goes first."""

    rank: float
    arrival: int
    step: str


class Conductor:
    """Lets the tasks of one attempt go on, one at a time. A task of its own runs while any of them waits for it."""

    def __init__(self, job: JobTasks, order: EndOrder) -> None:
        self._job = job
        self._order = order
        self._arrivals = count()
        self._task: Task | None = None
        self._stirred = asyncio.Event()
        self._changes = self._readers = 0
        self._stepping: set[Task] = set()
        # The tasks that wait for the conductor. Each is also in one of the three collections that follow.
        self._parked: dict[Task, asyncio.Event] = {}
        self._queue: list[tuple[Place, Task]] = []
        self._starting: set[Task] = set()
        self._held: dict[Task, Unarrived] = {}
        self._sleeping_for: list[Unarrived] = []
        self._patient_until = 0.0
        self._outlasted: set[Task] = (
            set()
        )  # Tasks that have used up the patience, and are not waited for again.

    def place_for(self, step: str) -> Place:
        self._note_progress()
        return Place(self._order.rank_of(step), next(self._arrivals), step)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Mark a short call to the store. The conductor decides nothing meanwhile."""
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            self._stir()

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Mark a step's function as running. The job does not sleep meanwhile."""
        self._stepping.add(task := _current_task())
        self._note_progress()
        try:
            yield
        finally:
            self._stepping.discard(task)
            self._note_progress()
            self._stir()

    async def let_step_start(self) -> None:
        """Keep a step's function from starting during a replay, which may come to cancel it as the loser of a race."""
        if self._order.is_replaying:
            self._starting.add(task := _current_task())
            self._note_progress()
            try:
                await self._park(task)
            finally:
                self._starting.discard(task)

    @asynccontextmanager
    async def turn(self, place: Place) -> AsyncIterator[None]:
        """Wait for a turn, in which a step may end or a wait may look at the store."""
        insort(self._queue, entry := (place, task := _current_task()))
        try:
            await self._park(task)
        finally:
            self._queue.remove(entry)
        self._order.stop_expecting(place.step)
        with self.reading():
            yield

    async def hold(self, wanted: Unarrived, seconds_left: float) -> list[Unarrived]:
        """Hold back a wait that has found nothing. Returns what the job is to sleep for, or nothing to look again."""
        self._held[task := _current_task()] = wanted
        pause = min(seconds_left, max(_LOOK_AGAIN_AFTER, len(self._held) / _MOST_LOOKS_A_SECOND))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._park(task)
        finally:
            del self._held[task]
        return self._sleeping_for

    async def _park(self, task: Task) -> None:
        released = self._parked[task] = asyncio.Event()
        if self._task is None or self._task.done():
            # An empty context keeps this task from counting as one of the job's.
            self._task = Context().run(asyncio.create_task, self._conduct())
        self._stir()
        try:
            await released.wait()
        finally:
            del self._parked[task]
            self._stir()

    def _stir(self) -> None:
        self._changes += 1
        self._stirred.set()

    def _note_progress(self) -> None:
        self._patient_until = time.monotonic() + _PATIENCE
        self._outlasted.discard(_current_task())

    async def _conduct(self) -> None:
        self._stirred = asyncio.Event()  # A plain function may run one event loop after another.
        while await self._until_quiet():
            if released := self._choose():
                for task in released:
                    self._parked[task].set()
            else:
                await self._until_stirred(
                    _POLL if self._queue or self._starting or not self._stepping else None
                )

    async def _until_quiet(self) -> bool:
        """Wait until the job's tasks have acted on all that has happened. Returns whether any of them is parked."""
        quiet, seen = 0, None
        while quiet < _QUIET_TURNS:
            await (self._until_stirred(None) if self._readers else asyncio.sleep(0))
            before, seen = seen, (self._changes, len(self._job.subtasks or ()))
            quiet = quiet + 1 if seen == before and not self._readers else 0
        return bool(self._parked)

    async def _until_stirred(self, timeout: float | None) -> None:
        self._stirred.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._stirred.wait()

    def _choose(self) -> list[Task]:
        """Return the tasks that may go on now, if there are any."""
        if self._starting and not self._order.is_replaying:
            return list(self._starting)
        if self._queue and self._order.is_due(self._queue[0][0].rank):
            return [self._queue[0][1]]
        if self._queue or self._starting:
            # What ended next in the last attempt has not come. It may need a step that failed then, or the code may
            # have changed.
            return [] if self._awaits_stragglers() else list(self._starting) or [self._queue[0][1]]
        # If the job's own task is in a wait, that wait is what ends the sleep, so no other task can be stranded.
        if self._stepping or (self._job.asyncio_task not in self._held and self._awaits_stragglers()):
            return []
        self._sleeping_for = list(self._held.values())
        return list(self._held)

    def _awaits_stragglers(self) -> bool:
        """Whether to wait for a task that is in a step, or that awaits something which is no concern of Treadle's."""
        tasks = {self._job.asyncio_task, *(self._job.subtasks or ()), *self._stepping}
        stragglers = (
            task
            for task in tasks - self._parked.keys() - self._outlasted
            if task and (task in self._stepping or not awaits_other_tasks(task))
        )
        if time.monotonic() < self._patient_until:
            return any(stragglers)
        if outlasted := set(stragglers):
            self._outlasted |= outlasted
            log.warning(
                "Job %s goes on without a task that has come to no step or wait for %g s: %r",
                *(self._job.id, _PATIENCE, next(iter(outlasted))),
            )
        return False


def _current_task() -> Task:
    task = asyncio.current_task()
    assert task
    return task
