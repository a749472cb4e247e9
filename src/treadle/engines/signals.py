"""Wake-ups for idle workers and for callers who wait on a job. They are hints: both also poll."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from treadle.engines.forks import reset_in_child

_LINGER = 5.0


class Signals:
    """Runs the engine's `listen` on one thread, for as long as somebody here waits."""

    def __init__(self, listen: Callable[["Signals"], None]) -> None:
        self._listen = listen
        reset_in_child(self, Signals._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: dict[int | None, list[Callable[..., Any]]] = {}
        self._thread: threading.Thread | None = None
        self._last_left = 0.0

    def on_work(self, callback: Callable[[str], None]) -> Any:
        """The callback gets the line that has work, or "" for anything else worth a look."""
        return self._subscribed(None, callback)

    def on_finish(self, key: int, callback: Callable[[], None]) -> Any:
        return self._subscribed(key, callback)

    @contextmanager
    def _subscribed(self, key: int | None, callback: Callable[..., Any]) -> Iterator[None]:
        with self._lock:
            self._callbacks[key] = [*self._callbacks.get(key, ()), callback]
            if not self._thread:
                self._thread = threading.Thread(
                    target=self._listen, args=(self,), name="treadle-signals", daemon=True
                )
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._last_left = time.monotonic()
                if others := [other for other in self._callbacks.pop(key, ()) if other is not callback]:
                    self._callbacks[key] = others

    def wanted(self) -> bool:
        """The listener asks before each wait, and must return once the answer is no."""
        if self._callbacks and self._thread:
            return True
        with self._lock:
            if not self._callbacks and time.monotonic() > self._last_left + _LINGER:
                self._thread = None
            return self._thread is not None

    def stop_lingering(self) -> None:
        self._last_left = -_LINGER

    def awaited(self) -> list[int]:
        with self._lock:
            return [key for key in self._callbacks if key is not None]

    def listeners(self) -> int:
        return len(self._callbacks.get(None, ())) + len(self._callbacks) - (None in self._callbacks)

    def work(self, line: str = "") -> None:
        for callback in self._callbacks.get(None, ()):
            callback(line)

    def finished(self, keys: Iterable[int]) -> None:
        for key in keys:
            for callback in self._callbacks.get(key, ()):
                callback()
