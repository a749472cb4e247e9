"""Treats the transaction that a TestCase keeps open as if it were not there.

It never commits, so whatever waited for it would be lost. An `atomic` block inside it is only a savepoint, and the
release of the outermost such savepoint stands in for the commit.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from django.apps import apps
from django.db import connections


class _UnderTest:
    """A connection during a test, with the callbacks that wait for its commit.

    `depth` is how many of its open blocks are the test's own.
    """

    def __init__(self, connection: Any) -> None:
        self.depth = 0
        self._connection = connection
        self._waiting: deque[tuple[ExitStack, list[object], Callable[[], object]]] = deque()

    def on_commit(self, callback: Callable[[], object]) -> None:
        from django.test import TestCase  # It is slow to import, and only tests need it.

        # Django keeps the callback too. It then tells whether a rollback has dropped it, and it may call it as well.
        capture, once = ExitStack(), cache(callback)
        kept = capture.enter_context(TestCase.captureOnCommitCallbacks(using=self._connection.alias))
        self._connection.on_commit(once)
        self._waiting.append((capture, kept, once))

    def act_as_committed(self) -> None:
        """Call the callbacks that have not been rolled back, if only the test's own blocks are still open."""
        while self._waiting and _depth(self._connection) <= self.depth:
            capture, kept, callback = self._waiting.popleft()
            capture.close()
            if callback in kept:
                callback()

    def close(self) -> None:
        for capture, _, _ in self._waiting:
            capture.close()

    def watch(self, execute: Any, sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        """Wrap each statement, since Django sends no signal at the end of an `atomic` block."""
        result = execute(sql, params, many, context)
        if self.depth and str(sql).startswith("RELEASE SAVEPOINT"):
            self.act_as_committed()
        return result


_under_test: dict[Any, _UnderTest] = {}


def _depth(connection: Any) -> int:
    """Return how many `atomic` blocks are open that can be rolled back by themselves."""
    return 1 + sum(map(bool, connection.savepoint_ids)) if connection.in_atomic_block else 0


def will_commit(connection: Any) -> bool:
    """Whether the connection is inside an `atomic` block that is not a test's own."""
    test = _under_test.get(connection)
    return _depth(connection) > (test.depth if test else 0)


def on_commit(connection: Any, callback: Callable[[], object]) -> None:
    """Do as `connection.on_commit` does, but also inside a test's own transaction."""
    _under_test.get(connection, connection).on_commit(callback)


@contextmanager
def owning_open_transactions() -> Iterator[None]:
    """Take the `atomic` blocks that are open on this thread for a test's own, until this block ends."""
    with ExitStack() as stack:
        for connection in connections.all() if apps.ready else ():
            if (test := _under_test.get(connection)) is None:
                test = _under_test[connection] = _UnderTest(connection)
                stack.callback(_under_test.pop, connection)
                stack.callback(test.close)
                stack.enter_context(connection.execute_wrapper(test.watch))
            stack.callback(setattr, test, "depth", test.depth)
            test.depth = _depth(connection)
            test.act_as_committed()
        yield
