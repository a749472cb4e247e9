"""Holds enqueues and the saving of steps until a session commits, and drops them if it rolls back."""

import sys
from itertools import chain, count
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import ScopedRegistry, await_only

from treadle.engines.ops import Op, arun, run
from treadle.engines.postgres.user_connections import adapt
from treadle.integrations.sqlalchemy.activity import engines_of, note_write
from treadle.model import limits
from treadle.model.errors import TreadleError
from treadle.tasks.workflows import Flow

if TYPE_CHECKING:  # importing these needs greenlet
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

T = TypeVar("T")

_KEY = "treadle.held"


def enqueue_on_commit(
    session: "Session | scoped_session[Any] | AsyncSession | async_scoped_session[Any]", call: Flow[Any]
) -> None:
    """Enqueue a prepared call or workflow if the session's transaction commits.

    If the session's database is the app's store or outbox, the jobs are written in the transaction. Otherwise they
    are enqueued after the commit. Like `session.add`, it begins a transaction if there is none, and is undone with
    its savepoint.
    """
    if not isinstance(call, Flow):
        raise limits.refuse("What is enqueued on commit", "a prepared call, such as task.prepare(1)", call)
    registry = getattr(session, "registry", None)  # Both kinds of scoped session keep their sessions in one.
    given = registry() if isinstance(registry, ScopedRegistry) else session
    inner = getattr(given, "sync_session", given)
    if not isinstance(inner, Session):
        raise limits.refuse(
            "session", "a Session, scoped_session, AsyncSession or async_scoped_session", session
        )
    held_by(inner).add(innermost(inner) or inner.begin(), call)
    note_write(inner)


def held_by(session: Session) -> "_Held":
    if _KEY not in session.info:
        session.info[_KEY] = _Held()
    return session.info[_KEY]  # type: ignore[no-any-return]


def innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _is_async(session: Session) -> bool:
    """Whether this is the session inside an AsyncSession. That module needs greenlet, so it is not imported here."""
    module = sys.modules.get("sqlalchemy.ext.asyncio")
    return module is not None and module.async_session(session) is not None


def _carry_out(session: Session, operation: Op[T]) -> T:
    """Run an operation from a session's event. An async session fires those in a greenlet, which can await."""
    return await_only(arun(operation)) if _is_async(session) else run(operation)


class _Held:
    """What waits for a session to commit, grouped by the transaction or savepoint that it belongs to.

    That is calls to enqueue, and operations that save steps.
    """

    def __init__(self) -> None:
        # Each has a number, since one call may be held twice. An outer transaction comes before its savepoints.
        self._waiting: dict[SessionTransaction, dict[int, Flow[Any] | Op[None]]] = {}
        self._written: dict[SessionTransaction, set[int]] = {}  # the calls that have been written in each
        self._numbers = count()

    def add(self, transaction: SessionTransaction, waiting: Flow[Any] | Op[None]) -> None:
        self._waiting.setdefault(transaction, {})[next(self._numbers)] = waiting

    def write(self, session: Session, transaction: SessionTransaction) -> None:
        """Write the calls into the transaction in the order in which they were made, if their apps allow it."""
        for number, call in self.unwritten():
            if _write_in(session, call):
                self._written.setdefault(transaction, set()).add(number)

    def unwritten(self) -> list[tuple[int, Flow[Any]]]:
        written = set(chain(*self._written.values()))
        waiting = chain(*(each.items() for each in self._waiting.values()))
        return [
            (number, each) for number, each in waiting if isinstance(each, Flow) and number not in written
        ]

    def after_transaction_end(self, session: Session, transaction: SessionTransaction) -> None:
        """Handle the end of a transaction: drop what waits for it, pass that to the outer one, or carry it out."""
        waiting, written = self._waiting.pop(transaction, {}), self._written.pop(transaction, set())
        if transaction not in _committed:
            return
        if outer := innermost(session) if transaction.nested else None:
            self._waiting.setdefault(outer, {}).update(waiting)
            self._written.setdefault(outer, set()).update(written)
        else:
            _carry_out_each(session, [each for number, each in waiting.items() if number not in written])


# The listeners below are on the class, because a session cannot gain one while it is firing that same event.
_asked_to_commit: WeakSet[SessionTransaction] = WeakSet()
_takes_calls: WeakSet[SessionTransaction] = WeakSet()  # those in which held calls are to be written now
_committed: WeakSet[SessionTransaction] = WeakSet()


@event.listens_for(Session, "before_commit")
def _write_before_commit(session: Session) -> None:
    """Write the held calls, unless this is only the release of a savepoint.

    When an outer transaction commits with a savepoint still open, this event comes twice inside that savepoint and
    never after it. So the second time may be the last chance.
    """
    if (transaction := innermost(session)) is None:
        return
    if transaction.nested and transaction not in _asked_to_commit:
        _asked_to_commit.add(transaction)
        return
    _takes_calls.add(transaction)
    if (held := session.info.get(_KEY)) and any(
        _may_be_written(session, call) for _, call in held.unwritten()
    ):
        session.flush()  # This shows which databases the session uses.
        held.write(session, transaction)


@event.listens_for(Session, "after_flush_postexec")
def _write_after_last_flush(session: Session, _: object) -> None:
    """Write the calls that hooks have made while a commit flushed the session."""
    if (held := session.info.get(_KEY)) and (transaction := innermost(session)) in _takes_calls:
        held.write(session, transaction)


@event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    """Remember which transaction or savepoint has committed.

    Nothing is enqueued yet, because an error raised this early would leave the session unusable.
    """
    if transaction := innermost(session):
        _committed.add(transaction)


@event.listens_for(Session, "after_transaction_end")
def _pass_on_end(session: Session, transaction: SessionTransaction) -> None:
    if held := session.info.get(_KEY):
        held.after_transaction_end(session, transaction)


def _may_be_written(session: Session, call: Flow[Any]) -> bool:
    return bool((client := call.owner()) and client.relay and session.bind)


def _write_in(session: Session, call: Flow[Any]) -> bool:
    """Write a call in the session's transaction, if its database is the app's store or outbox."""
    client = call.owner()
    if not (client and client.relay and session.bind):
        return False
    if engines_of.get(session, set()) - {session.bind.engine}:
        return False  # Another database's commit could still fail, after this one's had made the job.
    # Only this first call can block. An async session's statements are awaited by the greenlet that this runs in.
    _carry_out(session, client.relay.outbox.identity())
    if is_reached := run(client.relay.outbox.is_reached_by(adapt(session))):
        call.using(connection=session).enqueue()
    return is_reached


def _enqueue(session: Session, call: Flow[Any]) -> None:
    await_only(call.aenqueue()) if _is_async(session) else call.enqueue()


def _carry_out_each(session: Session, waiting: list[Flow[Any] | Op[None]]) -> None:
    """Enqueue every call, even if some of them fail, and then raise the first error."""
    errors: list[TreadleError] = []
    for each in waiting:
        try:
            if isinstance(each, Flow):
                _enqueue(session, each)
            elif not errors:  # The step may be the one whose job was not enqueued, so it has to run again.
                _carry_out(session, each)
        except TreadleError as error:
            errors.append(error)
    if errors:
        errors[0].add_note(
            f"The transaction was committed, but {len(errors)} of its {len(waiting)} enqueues failed."
        )
        raise errors[0]
