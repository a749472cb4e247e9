"""Keeps track of what sessions do: who uses them, which databases they reach, and whether they write."""

from contextvars import ContextVar
from weakref import WeakKeyDictionary, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from treadle.client.current import current
from treadle.tasks.steps import may_write

# The outermost transactions that the current step has written in.
written_in: ContextVar[set[SessionTransaction] | None] = ContextVar(
    "treadle.sqlalchemy.written", default=None
)
# For each session, the job that last began a transaction in it, and the engines that it has used.
begun_by: WeakKeyDictionary[Session, object] = WeakKeyDictionary()
engines_of: WeakKeyDictionary[Session, set[Engine]] = WeakKeyDictionary()
_session_of: WeakKeyDictionary[Connection, ref[Session]] = WeakKeyDictionary()


@event.listens_for(Session, "after_transaction_create")
def _note_transaction(session: Session, _: SessionTransaction) -> None:
    if job := current.get(None):
        begun_by[session] = job


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: SessionTransaction, connection: Connection) -> None:
    engines_of.setdefault(session, set()).add(connection.engine)
    _session_of[connection] = ref(session)


@event.listens_for(Engine, "before_cursor_execute")
def _note_statement(connection: Connection, _: object, statement: str, *__: object) -> None:
    if written_in.get() is not None and may_write(statement) and connection in _session_of:
        note_write(_session_of[connection]())


def note_write(session: Session | None) -> None:
    if (written := written_in.get()) is not None and session and (transaction := session.get_transaction()):
        written.add(transaction)
