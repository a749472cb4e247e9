"""Decides when an async job goes to sleep, if it has steps and waits running side by side, as in `asyncio.gather`."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from treadle.codec.values import PLAIN
from treadle.engines.ops import arun
from treadle.model.errors import JobCancelled
from treadle.tasks.steps import Steps
from treadle.tasks.waits import Unarrived

# The end of one wait takes a few turns of the event loop to pass through `gather` and the like, and reach the task.
_QUIET_TURNS = 10


class SideBySide:
    """The steps and waits that one attempt has under way."""

    def __init__(self) -> None:
        import asyncio  # A program that only enqueues starts sooner without it.

        self._next_turn = partial(asyncio.sleep, 0)
        self._held: list[Unarrived] = []
        self._busy = self._giving_way = 0
        self._idle = asyncio.Event()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The context of a step, or of a wait's look at the store. The job does not go to sleep meanwhile."""
        self._busy += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._busy -= 1
            if not self._busy:
                self._idle.set()

    async def hold(self, wanted: Unarrived) -> list[Unarrived]:
        """Hold a wait back until nothing else is under way, and return all the waits that are then held back.

        Meanwhile another wait may end, so that the task cancels this one or ends without it.
        """
        self._held.append(wanted)
        try:
            await self._until_quiet(lambda: self._busy + self._giving_way)
            return self._held.copy()
        finally:
            self._held.remove(wanted)

    @asynccontextmanager
    async def keeping_cancel(
        self, wait: str, steps: Steps, is_ending: Callable[[], bool]
    ) -> AsyncIterator[None]:
        """The context of a wait, which keeps the loser of a race from winning it on a replay.

        If the task cancels the wait, a step records that. On a replay the wait then gives way to the others, so that
        the task can cancel it again, even if what it waits for has come since.
        """
        from asyncio import CancelledError

        record, was_cancelled = f"\tcancelled\t{wait}", None
        try:
            with self.busy():
                was_cancelled = await arun(steps.saved(record))
            if was_cancelled:
                await self._give_way()
            yield
        except CancelledError:
            if not (was_cancelled or is_ending()):
                with self.busy(), suppress(JobCancelled):  # The job may have ended without waiting for this.
                    await arun(steps.save(record, PLAIN.encode(None)))
            raise

    async def _give_way(self) -> None:
        self._giving_way += 1
        try:
            await self._until_quiet(lambda: self._busy)
        finally:
            self._giving_way -= 1

    async def _until_quiet(self, under_way: Callable[[], int]) -> None:
        quiet = 0
        while quiet < _QUIET_TURNS:
            quiet = 0 if under_way() else quiet + 1
            await (self._idle.wait() if self._busy else self._next_turn())
