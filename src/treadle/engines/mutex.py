"""The lock for state that a signal handler may interrupt, or use in the middle of a call."""

from _thread import RLock
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Mutex(RLock):  # type: ignore[misc]
    """A reentrant lock of the system's own, which gevent does not replace. Use it like this:

        _ = lock.take
        try:
            ...
        finally:
            lock.release()

    Python runs signal handlers after calls and at the tops of loops. A handler that raises after `acquire()`, or on
    Python 3.14 after the `__enter__` of a `with`, would leave the lock held for ever. Reading a property is no such
    call. If the body makes no call either, no handler runs, and no greenlet is switched, while the lock is held.
    """

    __slots__ = ()

    take = property(RLock.acquire)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Hold the lock during a call, in which a signal handler may run."""
        _ = self.take
        try:
            return function(*args)
        finally:
            self.release()
