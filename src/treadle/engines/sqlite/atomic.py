"""Runs a few statements on a shared connection with no Python code between them.

Python runs a signal handler, and gevent switches greenlets, only at a call or at the top of a loop. Here one
bytecode drives all of the statements, and no call is made while the connection's lock is held. So a handler never
finds a cursor open, a write's answer unread, or that lock held, and it may use the store or fork as it likes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from operator import attrgetter
from typing import Any, TypeAlias

import apsw

from treadle.engines.mutex import Mutex

Statement: TypeAlias = tuple[str, Sequence[Any] | dict[str, Any]]

only_row = attrgetter("get")


class Atomic:
    """Turns a function that gives statements into an action that runs them, and returns the last one's row."""

    def __init__(self, statements: Callable[..., Sequence[Statement]]) -> None:
        self.statements = statements

    def __call__(self, connection: apsw.Connection, *args: Any) -> Any:
        return self.run(connection, Mutex(), args)

    def run(self, connection: apsw.Connection, lock: Mutex, args: Sequence[Any]) -> Any:
        statements = self.statements(*args)
        answers: list[Any] = []
        pending = deferred(connection, statements)
        _ = lock.take
        try:
            answers += pending
        except apsw.BusyError:
            if not answers:
                raise
            # The write is done, and the read after it met a recovery of the log. Raising would repeat the write.
            while True:
                with suppress(apsw.BusyError):
                    return next(deferred(connection, statements[-1:]))
        finally:
            lock.release()
        return answers[-1]


def deferred(connection: apsw.Connection, statements: Sequence[Statement]) -> Iterator[Any]:
    """Return an iterator of each statement's one row. A statement runs only when the iterator reaches it."""
    return map(only_row, starmap(connection.execute, statements))
