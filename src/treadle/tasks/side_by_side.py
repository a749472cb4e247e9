"""Takes an async job's steps and waits, which may run side by side, as in `asyncio.gather`.

They end one at a time, and in the same order on every replay, so that the loser of a race cannot win it later. The job
sleeps only once none of them can go on. `Conductor` decides when each of those things happens.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NoReturn, Protocol, TypeVar

from treadle.engines.ops import arun
from treadle.model.errors import InvalidOption, TreadleError
from treadle.tasks.conductor import Conductor, JobTasks
from treadle.tasks.end_order import EndOrder
from treadle.tasks.steps import Asleep, Steps, is_inside_step
from treadle.tasks.waits import Unarrived, Wait

T = TypeVar("T")


class Sleeper(JobTasks, Protocol):
    """A running job, as far as its steps and waits need one."""

    event_loop: asyncio.AbstractEventLoop | None
    stop_reason: Exception | None

    def fall_asleep(self, wanted: list[Unarrived]) -> NoReturn: ...


@contextmanager
def sleeping_from_any_task(job: Sleeper) -> Iterator[None]:
    """In a subtask, turn `Asleep` into a cancel of both it and the job's own task.

    Otherwise `gather` could give `Asleep` as a result, and asyncio would log it as an error that nobody has retrieved.
    """
    try:
        yield
    except Asleep:
        own, task = job.asyncio_task, asyncio.current_task()
        if not (task in (job.subtasks or ()) or (own and own is not task and _is_on_own_loop(job))):
            raise
        if own and not own.cancelling():
            own.cancel()
        raise asyncio.CancelledError from None


def _is_on_own_loop(job: Sleeper) -> bool:
    """Whether the caller is on the worker's event loop, and not on one that the task has started for itself."""
    return asyncio.get_running_loop() is job.event_loop


class SideBySide:
    """The async steps and waits of one attempt. `now` gives the store's time."""

    def __init__(self, job: Sleeper, steps: Steps, now: Callable[[], float]) -> None:
        self._job = job
        self._steps = steps
        self._now = now
        self._loading = asyncio.Lock()
        self._order = EndOrder(steps)
        self._conductor = Conductor(job, self._order)

    async def step(self, name: str, take: Callable[[], Awaitable[T]]) -> T:
        """Return what `take` gives, which recalls the step or else calls its function and saves the value."""
        conductor, order = self._conductor, self._order
        if not await self._arrive():
            order.stop_expecting(name)
            return await take()
        if order.rank_of(name) == math.inf and name not in await arun(self._steps.names()):
            await conductor.until_replayed()
        try:
            with conductor.stepping():
                value = await take()
        except Exception:
            async with conductor.in_order(conductor.place_for(name)):
                order.note_failure(name)
            raise
        async with conductor.in_order(conductor.place_for(name)):
            await arun(order.note_end(name))
        return value

    def staying_awake(self) -> AbstractContextManager[None]:
        """Keep the job from sleeping during a step that ends in no particular order."""
        is_noted = is_inside_step() or not _is_on_own_loop(self._job)
        return nullcontext() if is_noted else self._conductor.stepping()

    async def wait(self, wait: Wait[T]) -> T:
        """Return what the wait finds, or else end the attempt."""
        conductor, job = self._conductor, self._job
        if not _is_on_own_loop(job):
            self._refuse_beside_other_tasks()
        has_company = await self._arrive()
        with conductor.busy() if has_company else nullcontext():
            await arun(self._steps.catch_up())
            *abandoned, name = await arun(wait.steps())
        for earlier in abandoned:
            self._order.stop_expecting(earlier)
        if not has_company:
            self._order.stop_expecting(name)
            found = await arun(wait.look())
            return job.fall_asleep([found]) if isinstance(found, Unarrived) else found
        place = conductor.place_for(name)
        while not conductor.sleeping_for:
            async with conductor.in_order(place):
                if not isinstance(found := await self._look(wait, name), Unarrived):
                    return found
            await conductor.hold(found, found.until - self._now())
            if job.asyncio_task is None:  # The task has ended without cancelling this wait.
                raise asyncio.CancelledError
        return job.fall_asleep(conductor.sleeping_for)

    async def _arrive(self) -> bool:
        """Have the saved ranks read, and return whether the caller must end in order with other tasks.

        It need not if it is inside a step, since a replay skips that step as a whole.
        """
        job, task = self._job, asyncio.current_task()
        if is_inside_step() or not _is_on_own_loop(job):
            return False
        with self._conductor.busy():
            if job.subtasks and task not in job.subtasks:
                await asyncio.sleep(0)  # The subtasks that it has just created come first.
            async with self._loading:  # Otherwise each of many tasks would read all of the job's steps.
                await arun(self._order.load())
        return bool(job.subtasks) or task is not job.asyncio_task

    def _refuse_beside_other_tasks(self) -> None:
        """Fail the job if this loop has other tasks, since nothing could stop them when the job goes to sleep."""
        if len(asyncio.all_tasks()) > 1:
            error = InvalidOption(
                "A job cannot wait beside other asyncio tasks on an event loop of its own, as under asyncio.run(). "
                "Make the task `async def`."
            )
            error.permanent = True
            self._job.stop_reason = self._job.stop_reason or error
            raise error

    async def _look(self, wait: Wait[T], name: str) -> T | Unarrived:
        """Let the wait look at the store. If it has ended, save its rank before the task can act on that."""
        with wait.undone_if_cancelled():
            try:
                found = await arun(wait.look())
            except TreadleError as error:
                if error.ended_turn:
                    await arun(self._order.note_end(name))
                raise
            if not isinstance(found, Unarrived):
                await arun(self._order.note_end(name))
            return found
