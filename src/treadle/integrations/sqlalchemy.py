"""Makes enqueues and steps depend on whether a SQLAlchemy session commits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import event
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction, scoped_session
from sqlalchemy.util import ScopedRegistry, await_only

from treadle.client.current import current
from treadle.engines.ops import Op, arun, run
from treadle.engines.postgres.user_connections import adapt
from treadle.model import limits
from treadle.model.errors import TreadleError
from treadle.tasks.steps import Deferrer, may_write, transaction_watchers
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
    _held_by(inner).add(_innermost(inner) or inner.begin(), call)


def _held_by(session: Session) -> "_Held":
    if _KEY not in session.info:
        session.info[_KEY] = _Held(session)
    return session.info[_KEY]  # type: ignore[no-any-return]


def _innermost(session: Session) -> SessionTransaction | None:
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

    def __init__(self, session: Session) -> None:
        self._waiting: dict[SessionTransaction, list[Flow[Any] | Op[None]]] = {}
        self._committed: SessionTransaction | None = None
        event.listen(session, "before_commit", self._write_calls)
        event.listen(session, "after_commit", self._note_commit)
        event.listen(session, "after_transaction_end", self._settle)

    def add(self, transaction: SessionTransaction, waiting: Flow[Any] | Op[None]) -> None:
        self._waiting.setdefault(transaction, []).append(waiting)

    def _write_calls(self, session: Session) -> None:
        """Write those of the calls into the transaction or savepoint that is about to commit, whose apps allow it."""
        transaction = _innermost(session)
        if transaction and (waiting := self._waiting.get(transaction)):
            self._waiting[transaction] = [
                each for each in waiting if not (isinstance(each, Flow) and _write_in(session, each))
            ]

    def _note_commit(self, session: Session) -> None:
        """Remember which transaction or savepoint has committed.

        Nothing is enqueued yet, because an error raised this early would leave the session unusable.
        """
        self._committed = _innermost(session)

    def _settle(self, session: Session, transaction: SessionTransaction) -> None:
        """Handle the end of a transaction: drop what waits for it, pass that to the outer one, or carry it out."""
        waiting = self._waiting.pop(transaction, [])
        if transaction is not self._committed:
            return
        self._committed = None
        if outer := _innermost(session) if transaction.nested else None:
            self._waiting.setdefault(outer, []).extend(waiting)
        else:
            _carry_out_each(session, waiting)


def _write_in(session: Session, call: Flow[Any]) -> bool:
    """Write a call in the session's transaction, if its database is the app's store or outbox."""
    client = call.owner()
    if not (client and client.relay and session.bind):
        return False
    # Only this first call can block. An async session's statements are awaited by the greenlet that this runs in.
    _carry_out(session, client.relay.outbox.identity())
    if is_reached := run(client.relay.outbox.is_reached_by(adapt(session))):
        call.using(connection=session).enqueue()
    return is_reached


def _enqueue(session: Session, call: Flow[Any]) -> None:
    await_only(call.aenqueue()) if _is_async(session) else call.enqueue()


def _carry_out_each(session: Session, waiting: list[Flow[Any] | Op[None]]) -> None:
    """Carry out everything, even if some of it fails, and then raise the first error."""
    errors: list[TreadleError] = []
    for each in waiting:
        try:
            _enqueue(session, each) if isinstance(each, Flow) else _carry_out(session, each)
        except TreadleError as error:
            errors.append(error)
    if errors:
        errors[0].add_note(
            f"The transaction was committed, but {len(errors)} of its {len(waiting)} enqueues failed."
        )
        raise errors[0]


# The sessions that the current step has written to, and those that the current job has begun a transaction in.
_written: ContextVar[set[Session] | None] = ContextVar("treadle.sqlalchemy.written", default=None)
_begun_by: WeakKeyDictionary[Session, object] = WeakKeyDictionary()


@event.listens_for(Session, "after_transaction_create")
def _note_transaction(session: Session, _: SessionTransaction) -> None:
    if job := current.get(None):
        _begun_by[session] = job


@event.listens_for(Session, "after_flush")
def _note_write(session: Session, *_: object) -> None:
    if (written := _written.get()) is not None:
        written.add(session)


@event.listens_for(Session, "do_orm_execute")
def _note_statement(state: ORMExecuteState) -> None:
    if _written.get() is not None and not state.is_select and may_write(getattr(state.statement, "text", "")):
        _note_write(state.session)


def _unflushed(job: object) -> set[tuple[Session, int]]:
    """Return the objects whose changes the job's sessions have yet to write."""
    sessions = [
        session for each in _begun_by.keyrefs() if (session := each()) and _begun_by.get(session) is job
    ]
    return {(each, id(changed)) for each in sessions for changed in (*each.new, *each.dirty, *each.deleted)}


@contextmanager
def _watch_step() -> Iterator[Deferrer]:
    """Hold back the saving of a plain step that writes to a session, so that a rollback undoes the step too."""
    job, written = current.get(None), set[Session]()
    before, token = _unflushed(job), _written.set(written)

    def defer(saving: Op[None]) -> bool:
        for session in written | {session for session, _ in _unflushed(job) - before}:
            if transaction := _innermost(session):
                _held_by(session).add(transaction, saving)
                return True
        return False

    try:
        yield defer
    finally:
        _written.reset(token)


transaction_watchers.append(_watch_step)
