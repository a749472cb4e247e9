"""Holds enqueues back until Django's open transactions have committed."""

from collections.abc import Callable
from typing import Any

from django.db import connections

from treadle.model import limits
from treadle.tasks.workflows import Flow


def open_transactions() -> list[Any]:
    """Return this thread's database connections that are inside an `atomic` block."""
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


def after_commits(transactions: list[Any], action: Callable[[], object]) -> None:
    """Call `action` once all these transactions have committed, or at once if there are none."""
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
