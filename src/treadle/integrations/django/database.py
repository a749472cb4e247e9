"""Makes enqueues and steps depend on whether Django's open transactions commit."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from treadle.client.client import Client, Transaction
from treadle.client.current import current
from treadle.engines.ops import Op, run
from treadle.engines.postgres.user_connections import adapt
from treadle.integrations.django.testing import on_commit, owning_open_transactions, will_commit
from treadle.model import limits
from treadle.tasks.steps import Deferrer, may_write, transaction_watchers
from treadle.tasks.transactions import contexts_for_tests
from treadle.tasks.workflows import Flow
from treadle.worker.execution.loop import LoopThread

# The connections, by alias, on whose commit the work of the current step depends.
_written: ContextVar[dict[str, Any] | None] = ContextVar("treadle.django.written", default=None)


def _note_write(connection: Any) -> None:
    if (written := _written.get()) is not None:
        written[connection.alias] = connection


def open_transactions() -> list[Any]:
    """Return this thread's database connections that are inside an `atomic` block, other than a test's own."""
    return [each for each in connections.all(initialized_only=True) if will_commit(each)]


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
        on_commit(connection, committed)
    if not transactions:
        action()


class _BesideQueries:
    """A step that calls a function on the thread where the caller's queries run, since connections belong to it."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.run = function

    async def arun(self) -> object:
        return await sync_to_async(self.run)()


def find_transaction(client: Client) -> Op[Transaction | None]:
    """Return what a job of this client has to wait for, or None if the caller is outside `atomic`.

    That is the connection itself, if only one has a transaction open and jobs can be written in it.
    """
    # The dashboard's loop has no transaction, and asking the request's thread, which waits for it, would never end.
    if isinstance(threading.current_thread(), LoopThread) and current.get(None) is None:
        return None
    if not (transactions := (yield _BesideQueries(open_transactions))):
        return None
    if client.relay and len(transactions) == 1:
        connection = adapt(transactions[0])
        if (yield from client.relay.outbox.is_reached_by(connection)):
            return connection

    def after_commit(storing: Op[None]) -> Op[None]:
        yield _BesideQueries(lambda: after_commits(transactions, lambda: run(storing)))

    return after_commit


def enqueue_on_commit(call: Flow[Any]) -> None:
    """Enqueue a prepared call or workflow of Treadle's own tasks, if the open transactions commit.

    The app of a backend does that at every enqueue. This is for other apps, and for a backend with `on_commit` off.
    """
    if not isinstance(call, Flow):
        raise limits.refuse("What is enqueued on commit", "a prepared call, such as task.prepare(1)", call)
    plan = call.own_plan()
    run(plan.enqueue() if plan.connection else plan.store(transaction=run(find_transaction(plan.client))))


@contextmanager
def _watch_step() -> Iterator[Deferrer]:
    """Hold back the saving of a plain step that writes inside `atomic`, so that a rollback undoes the step too."""
    written: dict[str, Any] = {}

    def note(execute: Any, sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if may_write(str(sql)):
            written[context["connection"].alias] = context["connection"]
        return execute(sql, params, many, context)

    def defer(saving: Op[None]) -> bool:
        if still_open := [connection for connection in written.values() if will_commit(connection)]:
            after_commits(still_open, lambda: run(saving))
        return bool(still_open)

    with ExitStack() as stack:
        stack.callback(_written.reset, _written.set(written))
        for connection in open_transactions():
            stack.enter_context(connection.execute_wrapper(note))
        yield defer


transaction_watchers.append(_watch_step)
contexts_for_tests.append(owning_open_transactions)
