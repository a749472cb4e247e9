"""Enqueues jobs when a SQLAlchemy session commits, and drops them if it rolls back."""

from typing import TYPE_CHECKING, Any

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import ScopedRegistry, await_only

from treadle.model import limits
from treadle.model.errors import TreadleError
from treadle.tasks.workflows import Flow

if TYPE_CHECKING:  # importing these needs greenlet
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

_KEY = "treadle.held"


def enqueue_on_commit(
    session: "Session | scoped_session[Any] | AsyncSession | async_scoped_session[Any]", call: Flow[Any]
) -> None:
    """Enqueue a prepared call or workflow once the session's transaction has committed.

    Like `session.add`, it begins a transaction if there is none, and is undone with its savepoint.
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
    if _KEY not in inner.info:
        inner.info[_KEY] = _Held(inner)
    inner.info[_KEY].add(_innermost(inner) or inner.begin(), call, inner is not given)


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


class _Held:
    """The calls that wait for a session to commit, grouped by the transaction or savepoint that they belong to."""

    def __init__(self, session: Session) -> None:
        self._calls: dict[SessionTransaction, list[tuple[Flow[Any], bool]]] = {}
        self._committed: SessionTransaction | None = None
        event.listen(session, "after_commit", self._note_commit)
        event.listen(session, "after_transaction_end", self._settle)

    def add(self, transaction: SessionTransaction, call: Flow[Any], is_async: bool) -> None:
        self._calls.setdefault(transaction, []).append((call, is_async))

    def _note_commit(self, session: Session) -> None:
        """Remember which transaction or savepoint has committed.

        Nothing is enqueued yet, because an error raised this early would leave the session unusable.
        """
        self._committed = _innermost(session)

    def _settle(self, session: Session, transaction: SessionTransaction) -> None:
        """Handle the end of a transaction: drop its calls, pass them to the outer transaction, or enqueue them."""
        calls = self._calls.pop(transaction, [])
        if transaction is not self._committed:
            return
        self._committed = None
        if outer := _innermost(session) if transaction.nested else None:
            self._calls.setdefault(outer, []).extend(calls)
        else:
            _enqueue_each(calls)


def _enqueue_each(calls: list[tuple[Flow[Any], bool]]) -> None:
    """Enqueue every call, even if some of them fail, and then raise the first error."""
    errors: list[TreadleError] = []
    for call, is_async in calls:
        try:
            await_only(call.aenqueue()) if is_async else call.enqueue()
        except TreadleError as error:
            errors.append(error)
    if errors:
        errors[0].add_note(
            f"The transaction was committed, but {len(errors)} of its {len(calls)} enqueues failed."
        )
        raise errors[0]
