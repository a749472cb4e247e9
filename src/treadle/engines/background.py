"""A thread that a client starts when it has work for one, and that ends when the work runs out."""

import _thread
from collections.abc import Callable
from contextvars import ContextVar

from treadle.engines.forks import reset_in_child
from treadle.model.interrupts import pass_on_interrupt

_started_by: ContextVar[object] = ContextVar("started_by")


def predates_gevent() -> bool:
    """Whether this is a background thread that started before gevent patched the process. Its work must then return.

    Such a thread would start a hub of its own, and can crash Python at exit. The next caller starts a greenlet
    instead.
    """
    return _started_by.get(_thread.start_new_thread) is not _thread.start_new_thread


class Background:
    """Runs `work` on one thread at a time. When `work` returns, it is called again if `wanted()` is true.

    `start` may be interrupted or entered again by a signal handler at any point. That rules out `threading.Thread`,
    whose `start` waits for the new thread on a lock that an interrupt or a fork can leave locked.
    """

    def __init__(self, work: Callable[[], object], wanted: Callable[[], object]) -> None:
        self._work = work
        self._wanted = wanted
        reset_in_child(self, Background._reset)

    def _reset(self) -> None:
        self._running = _thread.allocate_lock()
        self._starting: list[bool] = []  # The newest thread empties this list as it begins.

    def start(self) -> bool:
        """Make sure that the thread runs. Call this after making `wanted()` true.

        Returns False if no thread can start, because the system has none left or Python is shutting down.
        """
        if not (self._starting or self._running.locked()):
            starting, start = [True], _thread.start_new_thread
            try:
                start(self._run, (starting, self._running, start))
            except RuntimeError as error:
                pass_on_interrupt(error)
                return False
            self._starting = starting
        return True

    def _run(self, starting: list[bool], running: _thread.LockType, started_by: object) -> None:
        _started_by.set(started_by)
        starting.clear()
        while running.acquire(blocking=False):
            try:
                self._work()
            finally:
                running.release()
            # A caller that found the lock held has started no thread, so its work must be noticed here.
            if predates_gevent() or not self._wanted():
                return
