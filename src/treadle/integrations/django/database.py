"""Makes enqueues and steps depend on whether Django's open transactions commit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import connections

from treadle.client.client import Client
from treadle.engines.ops import Op, run
from treadle.engines.postgres.user_connections import adapt
from treadle.model import limits
from treadle.tasks.steps import Deferrer, may_write, transaction_watchers
from treadle.tasks.workflows import Flow

# The connections, by alias, on whose commit the work of the current step depends.
_written: ContextVar[dict[str, Any] | None] = ContextVar("treadle.django.written", default=None)


def _note_write(connection: Any) -> None:
    if (written := _written.get()) is not None:
        written[connection.alias] = connection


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
        _note_write(connection)
        connection.on_commit(committed)
    if not transactions:
        action()


def store_transaction(client: Client | None, transactions: list[Any]) -> Any:
    """Return the one open transaction, if there is just one and jobs of this client can be enqueued in it."""
    if not (client and client.relay and len(transactions) == 1):
        return None
    return transactions[0] if run(client.relay.outbox.is_reached_by(adapt(transactions[0]))) else None


def enqueue_on_commit(call: Flow[Any]) -> None:
    """Enqueue a prepared call or workflow of Treadle's own tasks, if the open transactions commit.

    It is written in the transaction if that database is the app's store or outbox, and otherwise after the commit.
    """
    if not isinstance(call, Flow):
        raise limits.refuse("What is enqueued on commit", "a prepared call, such as task.prepare(1)", call)
    transactions = open_transactions()
    if connection := store_transaction(call.owner(), transactions):
        call.using(connection=connection).enqueue()
    else:
        after_commits(transactions, call.enqueue)


@contextmanager
def _watch_step() -> Iterator[Deferrer]:
    """Hold back the saving of a plain step that writes inside `atomic`, so that a rollback undoes the step too."""
    written: dict[str, Any] = {}

    def note(execute: Any, sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if may_write(str(sql)):
            written[context["connection"].alias] = context["connection"]
        return execute(sql, params, many, context)

    def defer(saving: Op[None]) -> bool:
        if still_open := [connection for connection in written.values() if connection.in_atomic_block]:
            after_commits(still_open, lambda: run(saving))
        return bool(still_open)

    with ExitStack() as stack:
        stack.callback(_written.reset, _written.set(written))
        for connection in open_transactions():
            stack.enter_context(connection.execute_wrapper(note))
        yield defer


transaction_watchers.append(_watch_step)
