"""A thread that does each of its chores at that chore's own pace, and once more when it stops."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from treadle.engines.ops import Alarm
from treadle.model.errors import StoreError, StoreUnavailable

log = logging.getLogger("treadle")

Chore: TypeAlias = Callable[[], float]
"""It returns the seconds until it should be done again."""

_RETRY_AFTER = 1.0
_LONGEST_WAIT = 60.0


class Chores:
    """An error holds up only the chore that raised it. `farewell` is the last thing that the thread does."""

    def __init__(self, chores: list[Chore], farewell: Callable[[], None]) -> None:
        self.begun = threading.Event()  # set after the first round
        self._due = dict.fromkeys(chores, 0.0)
        self._farewell = farewell
        self._hurried: set[Chore] = set()
        self._failing: set[Chore] = set()
        self._alarm = Alarm()
        self._stopping = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            run = contextvars.copy_context().run
            self._thread = threading.Thread(
                target=run, args=(self._work,), name="treadle-reporter", daemon=True
            )
            self._thread.start()

    def hurry(self, chore: Chore) -> None:
        if chore not in self._failing:
            self._hurried.add(chore)
            self._alarm.ring()

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._alarm.ring()
        if self._thread:
            self._thread.join(patience)

    def _work(self) -> None:
        while not self._stopping:
            for chore, due in self._due.items():
                if due <= (now := time.monotonic()) or chore in self._hurried:
                    self._hurried.discard(chore)
                    self._due[chore] = now + self._do(chore)
            self.begun.set()
            self._alarm.timeout = min(min(self._due.values()) - time.monotonic(), _LONGEST_WAIT)
            self._alarm.run()
        for chore in self._due:
            self._do(chore)
        with suppress(StoreError):
            self._farewell()

    def _do(self, chore: Chore) -> float:
        try:
            pause = chore()
        except BaseException as error:
            # The dispatcher tells of an outage.
            if not self._failing and not isinstance(error, StoreUnavailable):
                log.warning("Reports are held up: %s", error, exc_info=not isinstance(error, StoreError))
            self._failing.add(chore)
            return _RETRY_AFTER
        self._failing.discard(chore)
        return pause
