"""Decides which of a job's concurrent steps and waits goes next, and when the job goes to sleep.

A task that waits for such a decision is *parked*, for one of three reasons. It is *starting* if its step may not run
until a replay has caught up. It is *queued* if its step is about to end or its wait is about to look at the store. It
is *held* if its wait has looked and found nothing. A *straggler* awaits something else, such as a socket.
"""

import asyncio
import logging
import math
import time
from bisect import insort
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeAlias

from treadle.tasks.awaiting import awaits_only
from treadle.tasks.end_order import EndOrder
from treadle.tasks.waits import Unarrived

log = logging.getLogger("treadle")

Task: TypeAlias = asyncio.Task[Any]

# The end of one task takes a few passes of the event loop to go through `gather` and reach the next task.
_QUIET_PASSES = 10
# A task that awaits something else may be on its way to a step, or may be a library's and never end. It gets this long.
_TIME_FOR_STRAGGLERS = 5.0
# A replay waits longer for a step that runs again, but not for ever, since the step may need one that is held back.
_TIME_FOR_STEPS = 300.0
# Nothing announces that a task has begun to wait for other tasks, so it is looked at this often.
_POLL = 0.02
_LOOK_AGAIN_AFTER, _MOST_LOOKS_A_SECOND = 0.25, 200


class JobTasks(Protocol):
    """A job's own asyncio task, and the unfinished ones that it has started outside its steps."""

    asyncio_task: asyncio.Task[None] | None
    subtasks: set[Task] | None

    @property
    def id(self) -> str: ...


class Place(NamedTuple):
    """Where a step or wait stands in the queue of those that are about to end. The lowest goes first."""

    rank: float
    arrival: int
    step: str


class Conductor:
    """Lets the tasks of one attempt go on, one at a time. A task of its own runs while any of them waits for it."""

    def __init__(self, job: JobTasks, order: EndOrder) -> None:
        # Once the job is to sleep, this has all the waits that can wake it.
        self.sleeping_for: list[Unarrived] = []
        # This is true from the end of a step or wait until the job's tasks have acted on it.
        self.has_just_ended_one = False
        self._job = job
        self._order = order
        self._arrivals = count()
        self._task: Task | None = None
        self._changed = asyncio.Event()
        self._changes = self._busy = 0
        self._stepping: set[Task] = set()
        # The tasks that wait for the conductor. Each is also in one of the three collections that follow.
        self._parked: dict[Task, asyncio.Event] = {}
        self._queue: list[tuple[Place, Task]] = []
        self._starting: dict[Task, float] = {}  # with their steps' ranks
        self._held: dict[Task, Unarrived] = {}
        self._held_in_steps: set[Task] = set()
        self._next_look = self._first_deadline = math.inf
        self._last_progress = 0.0
        self._given_up_on: set[Task] = set()  # the stragglers that have had their time

    def place_for(self, step: str) -> Place:
        self._note_progress()
        return Place(self._order.rank_of(step), next(self._arrivals), step)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the conductor from deciding anything, while the caller deals with the store."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._note_change()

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
            self._note_change()

    @property
    def has_steps(self) -> bool:
        """Whether the function of any step is running."""
        return bool(self._stepping)

    async def until_replayed(self, step: str) -> None:
        """Wait until all that ended in earlier attempts has ended again, which may cancel the caller as a loser."""
        if self._order.is_replaying:
            self._starting[task := _current_task()] = self._order.rank_of(step)
            self._note_progress()
            try:
                await self._park(task)
            finally:
                del self._starting[task]

    @asynccontextmanager
    async def in_order(self, place: Place) -> AsyncIterator[None]:
        """Wait for the places before this one. Inside, a step may end or a wait may look, and no other does."""
        insort(self._queue, entry := (place, task := _current_task()))
        try:
            await self._park(task)
        finally:
            self._queue.remove(entry)
        self._order.stop_expecting(place.step)
        with self.busy():
            try:
                yield
            finally:
                self.has_just_ended_one = True

    async def hold(self, wanted: Unarrived, seconds_left: float, is_in_step: bool) -> None:
        """Hold back a wait that has found nothing, until it should look again or the job should sleep."""
        self._held[task := _current_task()] = wanted
        if is_in_step:
            self._held_in_steps.add(task)
        else:
            self.has_just_ended_one = False  # Its look has ended nothing.
        now = time.monotonic()
        self._next_look = now + max(_LOOK_AGAIN_AFTER, len(self._held) / _MOST_LOOKS_A_SECOND)
        self._first_deadline = min(self._first_deadline, now + seconds_left)
        try:
            await self._park(task)
        finally:
            del self._held[task]
            self._held_in_steps.discard(task)

    async def _park(self, task: Task) -> None:
        released = self._parked[task] = asyncio.Event()
        if self._task is None or self._task.done():
            # An empty context keeps this task from counting as one of the job's.
            self._task = Context().run(asyncio.create_task, self._conduct())
        self._note_change()
        try:
            await released.wait()
        finally:
            del self._parked[task]
            self._note_change()

    def _note_change(self) -> None:
        self._changes += 1
        self._changed.set()

    def _note_progress(self) -> None:
        self._last_progress = time.monotonic()
        self._given_up_on.discard(_current_task())

    async def _conduct(self) -> None:
        while await self._until_quiet():
            released = self._choose_in_order() if self._queue or self._starting else self._choose_among_held()
            for task in released:
                self._parked[task].set()
            if not released:
                only_held = self._is_stepping() and not (self._queue or self._starting)
                await self._until_changed(self._time_until_look() if only_held else _POLL)

    async def _until_quiet(self) -> bool:
        """Wait until the job's tasks have acted on all that has happened. Returns whether any of them is parked."""
        quiet, seen = 0, None
        while quiet < _QUIET_PASSES:
            await (self._until_changed(None) if self._busy else asyncio.sleep(0))
            before, seen = seen, (self._changes, len(self._job.subtasks or ()))
            quiet = quiet + 1 if seen == before and not self._busy else 0
        self.has_just_ended_one = False
        return bool(self._parked)

    async def _until_changed(self, timeout: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()

    def _choose_in_order(self) -> list[Task]:
        """Return the task that comes next in the queue, or those whose steps may start, if any can go on now."""
        while self._order.is_replaying:
            if self._queue and self._order.is_due(self._queue[0][0].rank):
                return [self._queue[0][1]]
            if (
                self._is_stepping() and self._time_without_progress() < _TIME_FOR_STEPS
            ) or self._has_stragglers():
                return []
            # A step that a timeout has cancelled must run again, since the rest of the replay came after it.
            if cancelled := [task for task, rank in self._starting.items() if self._order.is_due(rank)]:
                return cancelled
            # What ended while the job had no subtask has no rank, and the rest of the replay may come after it.
            for place, task in self._queue:
                if task is self._job.asyncio_task and place.rank == math.inf:
                    return [task]
            self._order.skip_next()  # Nothing is left that could lead to it, so the task has taken another path.
        return list(self._starting) or [self._queue[0][1]]

    def _choose_among_held(self) -> list[Task]:
        """Return the tasks whose waits are held, if they should look again or, with `sleeping_for` set, go to sleep."""
        # If the job's own task is in a wait, that wait is what ends the sleep, so no other task can be stranded.
        if not self._is_stepping() and (self._job.asyncio_task in self._held or not self._has_stragglers()):
            if not self._order.has_unsaved_ranks:  # Otherwise the waits look once more, which saves those.
                self.sleeping_for = list(self._held.values())
        elif self._time_until_look() > 0:
            return []
        self._first_deadline = math.inf
        return list(self._held)

    def _time_until_look(self) -> float:
        return min(self._next_look, self._first_deadline) - time.monotonic()

    def _time_without_progress(self) -> float:
        return time.monotonic() - self._last_progress

    def _is_stepping(self) -> bool:
        """Whether to wait for a running step. Once one sleeps, the rest are stragglers, as it may hold their lock."""
        return bool(self._stepping) and not self._held_in_steps

    def _has_stragglers(self) -> bool:
        """Whether any straggler is worth waiting for. It gives up, with a warning, on those that take too long."""
        tasks = {self._job.asyncio_task, *(self._job.subtasks or ()), *self._parked}
        active = tasks - self._parked.keys() - self._given_up_on
        stragglers = (task for task in active if task and not awaits_only(task, tasks))
        if (waited := self._time_without_progress()) < _TIME_FOR_STRAGGLERS:
            return any(stragglers)
        if late := list(stragglers):
            self._given_up_on.update(late)
            message = "Job %s goes on without a task that has come to no step or wait for %.0f s: %r"
            log.warning(message, self._job.id, waited, late[0])
        return False


def _current_task() -> Task:
    task = asyncio.current_task()
    assert task
    return task
