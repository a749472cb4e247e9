"""Manages the steps and waits that an async job runs side by side, as in `asyncio.gather`.

The job sleeps only once none of them can go on. Its waits end one at a time, and in the same order on every replay, so
that the loser of a race cannot win it later.
"""

import asyncio
import math
from bisect import insort
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from treadle.codec.values import PLAIN
from treadle.engines.ops import arun
from treadle.model.errors import TreadleError
from treadle.tasks.steps import Steps
from treadle.tasks.waits import Unarrived, Wait

T = TypeVar("T")

# The end of one wait takes a few turns of the event loop to pass through `gather` and the like, and reach the task.
_QUIET_TURNS = 10


class Activity:
    """Counts the things of one kind that are under way."""

    def __init__(self) -> None:
        self.count = self._ended = 0
        self._idle = asyncio.Event()

    @contextmanager
    def one(self) -> Iterator[None]:
        self.count += 1
        self._idle.clear()
        try:
            yield
        finally:
            self.count -= 1
            self._ended += 1
            if not self.count:
                self._idle.set()

    async def until_quiet(self) -> None:
        """Wait until none is under way, and the task has had time to act on the last one."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            ended = self._ended
            await (self._idle.wait() if self.count else asyncio.sleep(0))
            quiet = 0 if self.count or self._ended > ended else quiet + 1


class _Place(Struct, frozen=True, eq=False):
    """A wait's place in the queue of those that have yet to look at the store. The lowest `order` goes first."""

    order: tuple[float, int]  # Its rank if it has ended before, and then when the attempt came to it.
    moved_up: asyncio.Event


class SideBySide:
    """The steps and waits that one attempt has under way."""

    def __init__(self) -> None:
        self.busy = Activity()  # Steps, and waits that are not held back. The job does not sleep meanwhile.
        self.reading = Activity()  # Reads of saved steps, and a wait's look. No other wait looks meanwhile.
        self._held: list[Unarrived] = []
        self._queue: list[_Place] = []
        self._arrivals = count()
        self._last_rank = 0

    @property
    def is_idle(self) -> bool:
        return not (self.busy.count or self._held)

    async def look_in_turn(self, wait: Wait[T], steps: Steps) -> T | Unarrived:
        """Let a wait look at the store, but only after those that ended before it in an earlier attempt.

        When a wait first ends, its rank in that order is saved as a step before the task can act on it.
        """
        record, arrival = f"\tended\t{wait.step}", next(self._arrivals)
        with self.reading.one():
            saved = await arun(steps.saved(record))
        rank = PLAIN.decode(saved) if saved else None

        async def note_end() -> None:
            self._last_rank = max(self._last_rank, rank or self._last_rank + 1)
            if not rank:
                await arun(steps.save(record, PLAIN.encode(self._last_rank)))

        async with self._turn((rank or math.inf, arrival)):
            try:
                found = await arun(wait.look)
            except TreadleError as error:
                if error.ended_turn:
                    await note_end()
                raise
            if not isinstance(found, Unarrived):
                await note_end()
            return found

    @asynccontextmanager
    async def _turn(self, order: tuple[float, int]) -> AsyncIterator[None]:
        place = _Place(order, asyncio.Event())
        insort(self._queue, place, key=attrgetter("order"))
        try:
            while not await self._stays_first(place):
                await place.moved_up.wait()
                place.moved_up.clear()
            with self.reading.one():
                yield
        finally:
            self._queue.remove(place)
            if self._queue:
                self._queue[0].moved_up.set()

    async def _stays_first(self, place: _Place) -> bool:
        """Whether the place is first in the queue, even once the task has had time to start or cancel other waits."""
        if self._queue[0] is place:
            await self.reading.until_quiet()
        return self._queue[0] is place

    async def hold(self, wanted: Unarrived) -> list[Unarrived]:
        """Hold a wait back until nothing else is under way, and return all the waits that are then held back.

        Meanwhile another wait may end, so that the task cancels this one or ends without it.
        """
        self._held.append(wanted)
        try:
            await self.busy.until_quiet()
            return self._held.copy()
        finally:
            self._held.remove(wanted)
