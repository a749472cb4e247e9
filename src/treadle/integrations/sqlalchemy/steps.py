"""Makes a plain step that writes to a session depend on that session's commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session, SessionTransaction

from treadle.client.current import current
from treadle.engines.ops import Op
from treadle.integrations.sqlalchemy.activity import begun_by, written_in
from treadle.integrations.sqlalchemy.commits import held_by, innermost
from treadle.tasks.steps import Deferrer


def _unflushed(job: object) -> set[tuple[Session, int]]:
    """Return the objects whose changes the job's sessions have yet to write."""
    sessions = [
        session for each in begun_by.keyrefs() if (session := each()) and begun_by.get(session) is job
    ]
    return {(each, id(changed)) for each in sessions for changed in (*each.new, *each.dirty, *each.deleted)}


@contextmanager
def watch_step() -> Iterator[Deferrer]:
    """Hold back the saving of a plain step that writes to a session, so that a rollback undoes the step too."""
    job, written = current.get(None), set[SessionTransaction]()
    before, token = _unflushed(job), written_in.set(written)

    def defer(saving: Op[None]) -> bool:
        still_open = {each.session for each in written if each.session.get_transaction() is each}
        for session in still_open | {session for session, _ in _unflushed(job) - before}:
            if transaction := innermost(session):
                held_by(session).add(transaction, saving)
                return True
        return False

    try:
        yield defer
    finally:
        written_in.reset(token)
