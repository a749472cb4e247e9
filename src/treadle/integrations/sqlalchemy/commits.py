"""Holds enqueues and the saving of steps until a session commits, and drops them if it rolls back."""

import sys
from itertools import chain, count
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import ScopedRegistry, await_only

from treadle.client.relay import Relay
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
        self._is_writing = False

    def add(self, transaction: SessionTransaction, waiting: Flow[Any] | Op[None]) -> None:
        self._waiting.setdefault(transaction, {})[next(self._numbers)] = waiting

    def write(self, session: Session, transaction: SessionTransaction) -> None:
        """Write the calls into the transaction in the order in which they were made, if their apps allow it."""
        if self._is_writing:  # A write can flush the session, and a flush can lead here again.
            return
        tried: set[int] = set()
        try:
            self._is_writing = True
            while untried := [(number, call) for number, call in self.unwritten() if number not in tried]:
                for number, call in untried:
                    tried.add(number)
                    if _write_in(session, call):
                        self._written.setdefault(transaction, set()).add(number)
        finally:
            self._is_writing = False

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
_in_last_flush: WeakSet[SessionTransaction] = WeakSet()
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
    if (held := session.info.get(_KEY)) and any(_relay_for(session, call) for _, call in held.unwritten()):
        session.flush()  # This shows which databases the session uses.
        held.write(session, transaction)
    _in_last_flush.add(transaction)


@event.listens_for(Session, "after_flush_postexec")
def _write_after_last_flush(session: Session, _: object) -> None:
    """Write the calls that hooks have made while a commit flushed the session, once it has nothing more to flush."""
    held, transaction = session.info.get(_KEY), innermost(session)
    if held and transaction in _in_last_flush and not (session.new or session.dirty or session.deleted):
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


def _relay_for(session: Session, call: Flow[Any]) -> Relay | None:
    """Return the relay of the call's app, if it has one and the session has a database to compare with its outbox."""
    return client.relay if (client := call.owner()) and session.bind else None


def _write_in(session: Session, call: Flow[Any]) -> bool:
    """Write a call in the session's transaction, if its database is the app's store or outbox."""
    if not ((relay := _relay_for(session, call)) and session.bind):
        return False
    if engines_of.get(session, set()) - {session.bind.engine}:
        return False  # Another database's commit could still fail, after this one's had made the job.
    # Only this first call can block. An async session's statements are awaited by the greenlet that this runs in.
    _carry_out(session, relay.outbox.identity())
    if is_reached := run(relay.outbox.is_reached_by(adapt(session))):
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
