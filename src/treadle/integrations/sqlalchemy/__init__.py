"""Makes enqueues and steps depend on whether a SQLAlchemy session commits."""

from treadle.integrations.sqlalchemy.commits import enqueue_on_commit
from treadle.integrations.sqlalchemy.steps import watch_step
from treadle.tasks.steps import transaction_watchers

__all__ = ["enqueue_on_commit"]

transaction_watchers.append(watch_step)
