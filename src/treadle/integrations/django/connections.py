"""Looks after the database connections that jobs use, as Django does for requests."""

import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries
from django.db.backends.signals import connection_created

from treadle.tasks.context import CurrentJob
from treadle.worker.execution.inline import lent_thread


class _WorkerConnections:
    """The connections that one worker's threads have opened, so that none of them outlives the worker.

    Under CONN_MAX_AGE, Django keeps a connection open for the thread's next job, and never closes the last one.
    """

    def __init__(self) -> None:
        self.stopped = False
        self._opened: dict[threading.Thread, set[Any]] = {}
        self._idle: set[threading.Thread] = set()
        self._lock = threading.RLock()

    def add(self, connection: Any) -> None:
        with self._lock:
            self._close(set())
            self._opened.setdefault(threading.current_thread(), set()).add(connection)

    def job_began(self) -> None:
        with self._lock:
            self._idle.discard(threading.current_thread())

    def job_ended(self) -> None:
        with self._lock:
            self._idle.add(thread := threading.current_thread())
            self._opened.setdefault(thread, set())

    def stop(self) -> None:
        """Close the connections of idle threads. A job that is still running closes its own when it ends."""
        with self._lock:
            self.stopped = True
            self._close(self._idle | {threading.current_thread()})

    def _close(self, threads: set[threading.Thread]) -> None:
        """Close the connections of these threads, and those of any thread that has ended."""
        for thread in [each for each in self._opened if each in threads or not each.is_alive()]:
            self._idle.discard(thread)
            for connection in self._opened.pop(thread):
                connection.inc_thread_sharing()
                try:
                    connection.close()
                finally:
                    connection.dec_thread_sharing()


_worker: ContextVar[_WorkerConnections | None] = ContextVar("treadle.django.connections", default=None)


@contextmanager
def closing_connections() -> Iterator[None]:
    """A lifespan that closes the worker's connections when the worker stops."""
    connection_created.connect(_note_connection)
    token = _worker.set(worker := _WorkerConnections())
    try:
        yield
    finally:
        _worker.reset(token)
        worker.stop()


def _note_connection(connection: Any, **_: Any) -> None:
    if worker := _worker.get():
        worker.add(connection)


class TidyConnections:
    """Middleware that cleans up database connections around a job, as Django does around a request.

    A job on a thread is treated like a WSGI request, and an async job like an ASGI request. Under an inline drain,
    both use the test's connections, which are left open.
    """

    def __init__(self, job: CurrentJob | None = None) -> None:
        self._worker = _worker.get()
        self._tests_thread = lent_thread.get()

    def __enter__(self) -> None:
        if self._tests_thread:
            return
        if self._worker:
            self._worker.job_began()
        reset_queries()
        close_old_connections()

    def __exit__(self, *_: object) -> None:
        if self._tests_thread:
            return
        close_old_connections()
        if self._worker:
            self._worker.job_ended()
        if not self._worker or self._worker.stopped:
            connections.close_all()

    async def __aenter__(self) -> None:
        # Its queries get a thread of their own, so closing its connections breaks no other job's cursor.
        self._stack = AsyncExitStack()
        await self._stack.enter_async_context(ThreadSensitiveContext(executor=self._tests_thread))
        if not self._tests_thread:
            self._stack.push_async_callback(sync_to_async(connections.close_all))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
