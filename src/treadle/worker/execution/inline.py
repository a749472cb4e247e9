"""Lets a test lend its own thread to a worker, so that jobs share what is local to it, such as a transaction."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LINGER = 0.02  # An async job's calls come one by one, so a waiting job stays this long for the next.


class LentThread(Executor):
    """An executor whose one thread is the one that has made it. That thread makes the calls in `serve_until`."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_taken_back = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._is_taken_back:
                future.cancel()
            else:
                self._calls.put((future, partial(fn, *args, **kwargs)))
        return future

    def serve_until(self, end: Future[Any]) -> None:
        """Make the submitted calls until `end` is done. Any that are left, or that come later, are cancelled."""
        end.add_done_callback(lambda _: self._calls.put(None))
        try:
            while not end.done():
                self._serve_one(None)
        finally:
            with self._lock:
                self._is_taken_back = True
            while not self._calls.empty():
                if call := self._calls.get():
                    call[0].cancel()

    def serve_while_waiting(self, key: int) -> None:
        """Make the submitted calls while a job on this thread waits for another job, which may need the thread."""
        if threading.current_thread() is self._thread:
            with suppress(Empty):
                while True:
                    self._serve_one(_LINGER)

    def _serve_one(self, timeout: float | None) -> None:
        if (call := self._calls.get(timeout=timeout)) and call[0].set_running_or_notify_cancel():
            future, function = call
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)


lent_thread: ContextVar[LentThread | None] = ContextVar("treadle.lent_thread", default=None)
"""A worker that starts in a context where this is set runs its plain jobs and its failure hooks on that thread."""


def on_lent_thread(function: Callable[P, object]) -> Callable[P, object]:
    """Return a function that has the lent thread call this one, and waits. With no lent thread, it is this one."""
    if (thread := lent_thread.get()) is None:
        return function

    def call_there(*args: P.args, **kwargs: P.kwargs) -> object:
        return thread.submit(copy_context().run, partial(function, *args, **kwargs)).result()

    return call_there
