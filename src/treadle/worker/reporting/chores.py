"""A thread that does each of its chores at that chore's own pace, and once more when it stops."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from treadle.engines.ops import Alarm
from treadle.model.errors import StoreError

log = logging.getLogger("treadle")

Chore: TypeAlias = Callable[[], float]
"""It returns the seconds until it should be done again."""

_RETRY_AFTER = 1.0


class Chores:
    def __init__(self, name: str, chores: list[Chore]) -> None:
        self._due = dict.fromkeys(chores, 0.0)
        self._failing: set[Chore] = set()
        self._alarm = Alarm()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self, chore: Chore) -> None:
        if chore not in self._failing:
            self._due[chore] = 0
            self._alarm.ring()

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._alarm.ring()
        self._thread.join(patience)

    def _work(self) -> None:
        while not self._stopping:
            for chore, due in self._due.items():
                if due <= (now := time.monotonic()):
                    self._due[chore] = math.inf  # so that a `hurry` meanwhile is not lost
                    pause = self._do(chore)
                    self._due[chore] = min(self._due[chore], now + pause)
            self._alarm.timeout = min(min(self._due.values()) - time.monotonic(), 60)
            self._alarm.run()
        for chore in self._due:
            self._do(chore)

    def _do(self, chore: Chore) -> float:
        try:
            pause = chore()
        except Exception as error:
            if not self._failing:
                log.warning("Reports are held up: %s", error, exc_info=not isinstance(error, StoreError))
            self._failing.add(chore)
            return _RETRY_AFTER
        self._failing.discard(chore)
        return pause
