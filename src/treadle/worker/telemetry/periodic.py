"""A background thread that calls several functions, each at its own interval."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from treadle.engines.ops import Alarm
from treadle.model.errors import StoreError, StoreUnavailable

log = logging.getLogger("treadle")

Callback = Callable[[], float]
"""A function to call periodically. It returns the seconds until its next call."""

_RETRY_AFTER = 1.0
_LONGEST_WAIT = 60.0


class PeriodicThread:
    """Calls each callback whenever it is due. When stopped, it calls each once more, and then calls `on_stop`.

    A callback that raises is retried a second later, and does not delay the others.
    """

    def __init__(self) -> None:
        self.ran_once = threading.Event()  # This is set once every callback has been called.
        self.on_stop: Callable[[], None] = lambda: None
        self._due: dict[Callback, float] = {}
        self._urgent: set[Callback] = set()
        self._failing: set[Callback] = set()
        self._alarm = Alarm()
        self._stopping = False
        self._thread: threading.Thread | None = None

    def add(self, *callbacks: Callback) -> None:
        """Add callbacks, which are called in the order that they were added. The thread must not have started."""
        self._due |= dict.fromkeys(callbacks, 0.0)

    def start(self) -> None:
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._work,), name="treadle-reporter", daemon=True)
        self._thread.start()

    def run_soon(self, callback: Callback) -> None:
        """Call `callback` without waiting for its interval, unless it is waiting to retry after an error."""
        if callback not in self._failing:
            self._urgent.add(callback)
            self._alarm.ring()

    def stop(self, timeout: float) -> None:
        """Stop the thread, and wait up to `timeout` seconds for its last calls."""
        self._stopping = True
        self._alarm.ring()
        if self._thread:
            self._thread.join(timeout)

    def _work(self) -> None:
        while not self._stopping:
            for callback, due in self._due.items():
                if due <= (now := time.monotonic()) or callback in self._urgent:
                    self._urgent.discard(callback)
                    self._due[callback] = now + self._call(callback)
            self.ran_once.set()
            self._alarm.timeout = min(min(self._due.values()) - time.monotonic(), _LONGEST_WAIT)
            self._alarm.run()
        for callback in self._due:
            self._call(callback)
        with suppress(StoreError):
            self.on_stop()

    def _call(self, callback: Callback) -> float:
        try:
            pause = callback()
        except BaseException as error:
            # The dispatcher already logs an outage of the store.
            if not self._failing and not isinstance(error, StoreUnavailable):
                log.warning("Reports are held up: %s", error, exc_info=not isinstance(error, StoreError))
            self._failing.add(callback)
            return _RETRY_AFTER
        self._failing.discard(callback)
        return pause
