"""Makes enqueues and steps depend on whether a SQLAlchemy session commits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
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
    _note_write(inner)


def _held_by(session: Session) -> "_Held":
    if _KEY not in session.info:
        session.info[_KEY] = _Held()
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

    def __init__(self) -> None:
        self._waiting: dict[SessionTransaction, list[Flow[Any] | Op[None]]] = {}

    def add(self, transaction: SessionTransaction, waiting: Flow[Any] | Op[None]) -> None:
        self._waiting.setdefault(transaction, []).append(waiting)

    def before_commit(self, session: Session) -> None:
        """Write those of the calls into the transaction or savepoint that is about to commit, whose apps allow it."""
        transaction = _innermost(session)
        if transaction and (waiting := self._waiting.get(transaction)):
            self._waiting[transaction] = [
                each for each in waiting if not (isinstance(each, Flow) and _write_in(session, each))
            ]

    def after_transaction_end(self, session: Session, transaction: SessionTransaction) -> None:
        """Handle the end of a transaction: drop what waits for it, pass that to the outer one, or carry it out."""
        waiting = self._waiting.pop(transaction, [])
        if transaction not in _committed:
            return
        if outer := _innermost(session) if transaction.nested else None:
            self._waiting.setdefault(outer, []).extend(waiting)
        else:
            _carry_out_each(session, waiting)


_committed: WeakSet[SessionTransaction] = WeakSet()


@event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    """Remember which transaction or savepoint has committed.

    Nothing is enqueued yet, because an error raised this early would leave the session unusable.
    """
    if transaction := _innermost(session):
        _committed.add(transaction)


def _pass_on(name: str, session: Session, *arguments: object) -> None:
    if held := session.info.get(_KEY):
        getattr(held, name)(session, *arguments)


# The listeners are on the class, because a session cannot gain one while it is firing that same event.
for _name in ("before_commit", "after_transaction_end"):
    event.listen(Session, _name, partial(_pass_on, _name))


def _write_in(session: Session, call: Flow[Any]) -> bool:
    """Write a call in the session's transaction, if its database is the app's store or outbox."""
    client = call.owner()
    if not (client and client.relay and session.bind):
        return False
    session.flush()
    if _engines_of.get(session, set()) - {session.bind.engine}:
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


# The outermost transactions that the current step has written in.
_written: ContextVar[set[SessionTransaction] | None] = ContextVar("treadle.sqlalchemy.written", default=None)
_begun_by: WeakKeyDictionary[Session, object] = (
    WeakKeyDictionary()
)  # The job that last began a transaction in it.
_engines_of: WeakKeyDictionary[Session, set[Engine]] = WeakKeyDictionary()
_session_of: WeakKeyDictionary[Connection, ref[Session]] = WeakKeyDictionary()


@event.listens_for(Session, "after_transaction_create")
def _note_transaction(session: Session, _: SessionTransaction) -> None:
    if job := current.get(None):
        _begun_by[session] = job


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: SessionTransaction, connection: Connection) -> None:
    _engines_of.setdefault(session, set()).add(connection.engine)
    _session_of[connection] = ref(session)


@event.listens_for(Engine, "before_cursor_execute")
def _note_statement(connection: Connection, _: object, statement: str, *__: object) -> None:
    if _written.get() is not None and may_write(statement) and connection in _session_of:
        _note_write(_session_of[connection]())


def _note_write(session: Session | None) -> None:
    if (written := _written.get()) is not None and session and (transaction := session.get_transaction()):
        written.add(transaction)


def _unflushed(job: object) -> set[tuple[Session, int]]:
    """Return the objects whose changes the job's sessions have yet to write."""
    sessions = [
        session for each in _begun_by.keyrefs() if (session := each()) and _begun_by.get(session) is job
    ]
    return {(each, id(changed)) for each in sessions for changed in (*each.new, *each.dirty, *each.deleted)}


@contextmanager
def _watch_step() -> Iterator[Deferrer]:
    """Hold back the saving of a plain step that writes to a session, so that a rollback undoes the step too."""
    job, written = current.get(None), set[SessionTransaction]()
    before, token = _unflushed(job), _written.set(written)

    def defer(saving: Op[None]) -> bool:
        still_open = {each.session for each in written if each.session.get_transaction() is each}
        for session in still_open | {session for session, _ in _unflushed(job) - before}:
            if transaction := _innermost(session):
                _held_by(session).add(transaction, saving)
                return True
        return False

    try:
        yield defer
    finally:
        _written.reset(token)


transaction_watchers.append(_watch_step)
