"""A thread that does each of its callbacks at that callback's own pace, and once more when it stops."""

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

Callback: TypeAlias = Callable[[], float]
"""It returns the seconds until it should be done again."""

_RETRY_AFTER = 1.0
_LONGEST_WAIT = 60.0


class PeriodicThread:
    """An error holds up only the callback that raised it. `on_stop` is the last thing that the thread does."""

    def __init__(self, callbacks: list[Callback], on_stop: Callable[[], None]) -> None:
        self.ran_once = threading.Event()  # set after the first round
        self._due = dict.fromkeys(callbacks, 0.0)
        self._on_stop = on_stop
        self._urgent: set[Callback] = set()
        self._failing: set[Callback] = set()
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

    def run_soon(self, callback: Callback) -> None:
        if callback not in self._failing:
            self._urgent.add(callback)
            self._alarm.ring()

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._alarm.ring()
        if self._thread:
            self._thread.join(patience)

    def _work(self) -> None:
        while not self._stopping:
            for callback, due in self._due.items():
                if due <= (now := time.monotonic()) or callback in self._urgent:
                    self._urgent.discard(callback)
                    self._due[callback] = now + self._do(callback)
            self.ran_once.set()
            self._alarm.timeout = min(min(self._due.values()) - time.monotonic(), _LONGEST_WAIT)
            self._alarm.run()
        for callback in self._due:
            self._do(callback)
        with suppress(StoreError):
            self._on_stop()

    def _do(self, callback: Callback) -> float:
        try:
            pause = callback()
        except BaseException as error:
            # The dispatcher tells of an outage.
            if not self._failing and not isinstance(error, StoreUnavailable):
                log.warning("Reports are held up: %s", error, exc_info=not isinstance(error, StoreError))
            self._failing.add(callback)
            return _RETRY_AFTER
        self._failing.discard(callback)
        return pause
