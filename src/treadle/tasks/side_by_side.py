"""Takes an async job's steps and waits, which may run side by side, as in `asyncio.gather`.

They end one at a time, and in the same order on every replay, so that the loser of a race cannot win it later. The job
sleeps only once none of them can go on. `Conductor` decides when each of those things happens.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn, Protocol, TypeVar

from treadle.engines.ops import arun
from treadle.model.errors import TreadleError
from treadle.tasks.conductor import Conductor, JobTasks
from treadle.tasks.end_order import EndOrder
from treadle.tasks.steps import Steps, is_inside_step
from treadle.tasks.waits import Unarrived, Wait

T = TypeVar("T")


class Sleeper(JobTasks, Protocol):
    """A running job, as far as its steps and waits need one."""

    def fall_asleep(self, wanted: list[Unarrived]) -> NoReturn: ...


class SideBySide:
    """The async steps and waits of one attempt. `now` gives the store's time."""

    def __init__(self, job: Sleeper, steps: Steps, now: Callable[[], float]) -> None:
        self._job = job
        self._steps = steps
        self._now = now
        self._loading = asyncio.Lock()
        self._order = EndOrder(steps)
        self.conductor = Conductor(job, self._order)

    async def step(self, name: str, take: Callable[[], Awaitable[T]]) -> T:
        """Return what `take` gives, which recalls the step or else calls its function and saves the value."""
        with self.conductor.reading():
            await self._arrive()
        if self._needs_no_turn(name):
            return await take()
        if name not in await arun(self._steps.names()):
            await self.conductor.let_step_start()
        with self.conductor.stepping():
            value = await take()
        async with self.conductor.turn(self.conductor.place_for(name)):
            await arun(self._order.note_end(name))
        return value

    async def wait(self, wait: Wait[T]) -> T:
        """Return what the wait finds, or else end the attempt."""
        with self.conductor.reading():
            await self._arrive()
            *abandoned, name = await arun(wait.steps())
        for earlier in abandoned:
            self._order.stop_expecting(earlier)
        if self._needs_no_turn(name):
            found = await arun(wait.look())
            return self._fall_asleep([found]) if isinstance(found, Unarrived) else found
        place = self.conductor.place_for(name)
        while True:
            async with self.conductor.turn(place):
                if not isinstance(found := await self._look(wait, name), Unarrived):
                    return found
            if wanted := await self.conductor.hold(found, found.until - self._now()):
                self._fall_asleep(wanted)

    async def _arrive(self) -> None:
        """Come after the subtasks that the job's own task has just created, and have the saved ranks read."""
        if self._job.subtasks and asyncio.current_task() not in self._job.subtasks:
            await asyncio.sleep(0)
        async with self._loading:  # Otherwise each of many tasks would read all of the job's steps.
            await arun(self._order.load())

    def _needs_no_turn(self, name: str) -> bool:
        """Whether the job has just one task, or the caller is inside a step, which a replay skips as a whole."""
        job = self._job
        if is_inside_step() or (asyncio.current_task() is job.asyncio_task and not job.subtasks):
            self._order.stop_expecting(name)
            return True
        return False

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

    def _fall_asleep(self, wanted: list[Unarrived]) -> NoReturn:
        try:
            self._job.fall_asleep(wanted)
        finally:
            # A subtask cancels both itself and the job's own task, so that `gather` cannot give `Asleep` as a result.
            own = self._job.asyncio_task
            if own is not asyncio.current_task() and (own or self._job.subtasks):
                if own and not own.cancelling():
                    own.cancel()
                raise asyncio.CancelledError
