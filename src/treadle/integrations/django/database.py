"""Django's database around jobs: waiting for a commit, and tidying connections."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries

from treadle.model import limits
from treadle.tasks.context import CurrentJob
from treadle.tasks.workflows import Flow


def open_transactions() -> list[Any]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


def after_commits(transactions: list[Any], action: Callable[[], object]) -> None:
    """Act once every one of them has committed, which with none is now."""
    left = len(transactions)

    def committed() -> None:
        nonlocal left
        left -= 1
        if not left:
            action()

    for connection in transactions:
        connection.on_commit(committed)
    if not transactions:
        action()


def enqueue_on_commit(call: Flow[Any]) -> None:
    """Enqueue a prepared call or workflow of Treadle's own tasks, once the open transactions have committed."""
    if not isinstance(call, Flow):
        raise limits.refuse("What is enqueued on commit", "a prepared call, such as task.prepare(1)", call)
    after_commits(open_transactions(), call.enqueue)


class TidyConnections:
    """Middleware that treats a job as Django treats a request: under WSGI on a thread, under ASGI on the loop."""

    def __init__(self, job: CurrentJob | None = None) -> None:
        pass

    def __enter__(self) -> None:
        reset_queries()
        close_old_connections()

    def __exit__(self, *_: object) -> None:
        close_old_connections()

    async def __aenter__(self) -> None:
        # Its queries get a thread of their own, so closing its connections breaks no other job's cursor.
        self._stack = AsyncExitStack()
        await self._stack.enter_async_context(ThreadSensitiveContext())
        self._stack.push_async_callback(sync_to_async(connections.close_all))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
