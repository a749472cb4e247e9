"""How a caller waits for jobs. If the caller is itself a job, it lends its slot meanwhile."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeAlias

from treadle.client.current import current
from treadle.engines.ops import Alarm, Op
from treadle.model.errors import StoreUnavailable

Guards: TypeAlias = list[Callable[[int], None]]
"""Each worker in this process adds a guard, which raises if a blocking wait for the given job could never end."""

_LONGEST_IN_JOB, _LONGEST_IN_THREAD, _LONGEST_ON_LOOP = 0.2, 1.0, 30.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1


class Wait:
    """A step that waits for a wake-up or the deadline, and may end sooner. It gives True after a wake-up.

    A job that waits lends its slot until `close`, since the awaited job may need that very slot.
    """

    def __init__(self, key: int, deadline: float, guards: Guards) -> None:
        self.deadline = deadline
        self.alarm = Alarm()
        self.result: bytes | None = None  # that of the awaited job, if a wake-up has brought it
        self._key, self._guards = key, guards
        self._job = current.get(None)
        self._lent_slot: ExitStack | None = None

    def wake(self, result: bytes | None) -> None:
        self.result = result
        self.alarm.ring()

    def run(self) -> bool:
        """Block for a short while only, so that the guards and a cancel of the waiting job are checked again."""
        for guard in tuple(self._guards):
            guard(self._key)
        if self._job:
            self._job.raise_if_cancelled()
        self._prepare(_LONGEST_IN_JOB if self._job else _LONGEST_IN_THREAD)
        return self.alarm.run()

    async def arun(self) -> bool:
        self._prepare(_LONGEST_ON_LOOP)
        return await self.alarm.arun()

    def _prepare(self, longest: float) -> None:
        self.alarm.timeout = min(self.deadline - time.monotonic(), longest)
        if self._job and self._job.host and self._lent_slot is None:
            self._lent_slot = ExitStack()
            self._lent_slot.enter_context(self._job.host.waiting(self._job))

    def close(self) -> None:
        if self._lent_slot:
            self._lent_slot.close()


class Poller:
    """Asks the store until it has news, often at first and less often as the silence lasts.

    Once the store has answered, an outage is an error only if it outlasts the deadline.
    """

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._has_answered = False

    def until(self, look: Callable[[], Op[bool]], key: int, deadline: float) -> Op[bool]:
        """Call `look` until it gives True, or return False at the deadline. `key` is a job that the news may be of."""
        wait, began = Wait(key, deadline, self._guards), time.monotonic()
        try:
            while True:
                looked_at = time.monotonic()
                if (yield from self._try(look, deadline)):
                    return True
                if (now := time.monotonic()) >= deadline:
                    return False
                # A costly look is followed by a longer pause, so that the store keeps most of its time for workers.
                pause = max(_SHORTEST_PAUSE, min((now - began) / 4, _LONGEST_PAUSE), 3 * (now - looked_at))
                wait.deadline = min(now + pause, deadline)
                yield wait
        finally:
            wait.close()

    def _try(self, look: Callable[[], Op[bool]], deadline: float) -> Op[bool]:
        try:
            has_news = yield from look()
        except StoreUnavailable:
            if not self._has_answered or time.monotonic() > deadline:
                raise
            return False
        self._has_answered = True
        return has_news
