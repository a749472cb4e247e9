"""Decides when an async job goes to sleep, if it has steps and waits running side by side, as in `asyncio.gather`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from treadle.tasks.waits import Unarrived

# The end of one wait takes a few turns of the event loop to pass through `gather` and the like, and reach the task.
_QUIET_TURNS = 10


class SideBySide:
    """The steps and waits that one attempt has under way."""

    def __init__(self) -> None:
        import asyncio  # A program that only enqueues starts sooner without it.

        self._next_turn = partial(asyncio.sleep, 0)
        self._held: list[Unarrived] = []
        self._busy = 0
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
            quiet = 0
            while quiet < _QUIET_TURNS:
                quiet = 0 if self._busy else quiet + 1
                await (self._idle.wait() if self._busy else self._next_turn())
            return self._held.copy()
        finally:
            self._held.remove(wanted)
