"""Wake-ups for idle workers and for callers who wait on a job. A wake-up can be lost, so both of them also poll."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from treadle.engines.background import Background, predates_gevent
from treadle.engines.forks import reset_in_child
from treadle.engines.mutex import Mutex
from treadle.engines.records import Handover
from treadle.model.interrupts import pass_on_interrupt

_LINGER = 5.0  # The listener outlives its last subscriber by this many seconds, since another often follows.


class Wakeups:
    """Passes an engine's wake-ups on to the subscribers in this process.

    While there are subscribers, the engine's `listen` runs on one thread, and calls `work`, `finished` and
    `hand_over`.
    Nothing is called while the lock is held, so neither a signal handler nor another greenlet can run then.
    """

    def __init__(self, listen: Callable[["Wakeups"], None]) -> None:
        self._listener = Background(lambda: listen(self), self.wanted)
        reset_in_child(self, Wakeups._reset)

    def _reset(self) -> None:
        self._lock = Mutex()
        # The callbacks for each awaited job's key, and under None those for new work.
        self._callbacks: dict[int | None, dict[Callable[..., Any], None]] = {}
        self._takers: dict[str, Callable[[Handover], None]] = {}  # by session
        self._last_unsubscribed = -_LINGER

    @contextmanager
    def on_work(self, callback: Callable[[str], None]) -> Iterator[None]:
        """Subscribe to new work. The callback gets the line that has jobs, or "" for another change, like a cancel."""
        try:
            self.subscribe(None, callback)
            yield
        finally:
            self.unsubscribe(None, callback)

    @contextmanager
    def on_handover(self, session: str, callback: Callable[[Handover], None]) -> Iterator[None]:
        """Have the jobs that are handed to a session passed to the callback, while it subscribes to new work."""
        self._takers[session] = callback
        try:
            yield
        finally:
            self._takers.pop(session, None)

    def subscribe(self, key: int | None, callback: Callable[..., None]) -> None:
        """Call back once, with its result or None, when this job may have ended.

        Subscribing twice changes nothing. The key None is for `on_work`.
        """
        _ = self._lock.take
        try:
            if key not in self._callbacks:
                self._callbacks[key] = {}
            self._callbacks[key][callback] = None
        finally:
            self._lock.release()
        self._listener.start()

    def unsubscribe(self, key: int | None, callback: Callable[..., None]) -> None:
        self._last_unsubscribed = time.monotonic()
        _ = self._lock.take
        try:
            if key in self._callbacks and callback in self._callbacks[key]:
                del self._callbacks[key][callback]
                if not self._callbacks[key]:
                    del self._callbacks[key]
        finally:
            self._lock.release()

    def wanted(self) -> bool:
        """Whether the listener is still needed. It must ask before each wait, and return if it is not."""
        return (
            bool(self._callbacks) or time.monotonic() < self._last_unsubscribed + _LINGER
        ) and not predates_gevent()

    def stop_lingering(self) -> None:
        """Let the listener end as soon as it has no subscribers."""
        self._last_unsubscribed = -_LINGER

    def awaited(self) -> list[int]:
        """The keys of the jobs that somebody here waits for."""
        return [key for key in self._callbacks.copy() if key is not None]

    def newest_awaited(self, most: int) -> list[int]:
        """The keys that were subscribed to last. Unlike `awaited`, it usually takes no longer if there are many."""
        try:
            return [key for key in islice(reversed(self._callbacks), most) if key is not None]
        except RuntimeError as error:  # A subscription has begun or ended meanwhile.
            pass_on_interrupt(error)
            return self.awaited()[-most:]

    def sessions(self) -> list[str]:
        """The sessions here that take handovers."""
        return list(self._takers)

    def listeners(self) -> int:
        """The number of subscribers to new work, plus the number of awaited jobs."""
        return len(self._callbacks.get(None, ())) + len(self._callbacks) - (None in self._callbacks)

    def work(self, line: str = "") -> None:
        """Wake the subscribers to new work."""
        if callbacks := self._callbacks.get(None):
            for callback in callbacks.copy():
                callback(line)

    def hand_over(self, handover: Handover) -> None:
        if callback := self._takers.get(handover.session):
            callback(handover)

    def finished(self, keys: Iterable[int], result: bytes | None = None) -> None:
        """Wake those who wait for these jobs, and end their subscriptions. Give a completed job's `result` if known."""
        for key in keys:
            if key in self._callbacks:
                self._last_unsubscribed = time.monotonic()
                _ = self._lock.take
                try:
                    callbacks = self._callbacks.pop(key, ())
                finally:
                    self._lock.release()
                for callback in callbacks:
                    callback(result)
