"""Takes an async job's steps and waits, which may run side by side, as in `asyncio.gather`.

They end one at a time, and in the same order on every replay, so that the loser of a race cannot win it later. The job
sleeps only once none of them can go on. `Conductor` decides when each of those things happens.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NoReturn, Protocol, TypeVar

from treadle.engines.ops import arun
from treadle.model.errors import InvalidOption, TreadleError
from treadle.tasks.conductor import Conductor, JobTasks, Place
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
        if not (task in (job.subtasks or ()) or (own and own is not task and _is_on_worker_loop(job))):
            raise
        if own and not own.cancelling():
            own.cancel()
        raise asyncio.CancelledError from None


def _is_on_worker_loop(job: Sleeper) -> bool:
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
        await self._prepare()
        if not self._must_keep_order():
            self._order.stop_expecting(name)
            return await take()
        try:
            return await self._step_in_order(name, take)
        except asyncio.CancelledError:
            if (
                not self._conductor.has_just_ended_one
            ):  # Otherwise it has lost a race, and will lose it again.
                self._order.note_timeout(name)
            raise

    async def _step_in_order(self, name: str, take: Callable[[], Awaitable[T]]) -> T:
        conductor, order = self._conductor, self._order
        if not order.has_ended(name) and name not in await arun(self._steps.names()):
            await conductor.until_replayed(name)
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
        return self._conductor.stepping() if self._can_keep_order() else nullcontext()

    async def wait(self, wait: Wait[T]) -> T:
        """Return what the wait finds, or else end the attempt."""
        conductor, job = self._conductor, self._job
        if not _is_on_worker_loop(job):
            self._refuse_beside_other_tasks()
        await self._prepare()
        keeps_order = self._must_keep_order()
        with conductor.busy() if keeps_order else nullcontext():
            *abandoned, name = await arun(wait.steps())
        for earlier in abandoned:
            self._order.stop_expecting(earlier)
        if keeps_order:
            return await self._hold_until_over(partial(self._look_in_order, wait, conductor.place_for(name)))
        self._order.stop_expecting(name)
        # A sleep inside a step is held too, so that the waits beside that step can wake the job.
        if is_inside_step() and conductor.has_steps and _is_on_worker_loop(job):
            return await self._hold_until_over(partial(self._look, wait))
        found = await self._look(wait)
        return job.fall_asleep([found]) if isinstance(found, Unarrived) else found

    async def _hold_until_over(self, look: Callable[[], Awaitable[T | Unarrived]]) -> T:
        """Look again and again until something is found, or until the conductor puts the job to sleep."""
        conductor, job = self._conductor, self._job
        while not conductor.sleeping_for:
            if not isinstance(found := await look(), Unarrived):
                return found
            await conductor.hold(found, found.until - self._now(), is_inside_step())
            if job.asyncio_task is None:  # The task has ended without cancelling this wait.
                raise asyncio.CancelledError
        return job.fall_asleep(conductor.sleeping_for)

    def _can_keep_order(self) -> bool:
        """Whether the caller can have a rank. Inside a step it cannot, since a replay skips that step as a whole."""
        return not is_inside_step() and _is_on_worker_loop(self._job)

    def _must_keep_order(self) -> bool:
        """Whether the caller must end in order with other tasks of the job."""
        job = self._job
        return self._can_keep_order() and bool(job.subtasks or asyncio.current_task() is not job.asyncio_task)

    async def _prepare(self) -> None:
        """Let the subtasks that the caller has just created come first, and have the saved ranks read."""
        if self._can_keep_order():
            with self._conductor.busy():
                if self._job.subtasks and asyncio.current_task() not in self._job.subtasks:
                    await asyncio.sleep(0)
                async with self._loading:  # Otherwise each of many tasks would read all of the job's steps.
                    await arun(self._order.load())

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

    async def _look(self, wait: Wait[T]) -> T | Unarrived:
        await arun(self._steps.save_deferred())
        return await arun(wait.look())

    async def _look_in_order(self, wait: Wait[T], place: Place) -> T | Unarrived:
        """Let the wait look in its turn. If it has ended, save its rank before the task can act on that."""
        async with self._conductor.in_order(place):
            with wait.undone_if_cancelled():
                try:
                    found = await self._look(wait)
                except TreadleError as error:
                    if error.ended_turn:
                        await arun(self._order.note_end(place.step))
                    raise
                if not isinstance(found, Unarrived):
                    await arun(self._order.note_end(place.step))
                return found
