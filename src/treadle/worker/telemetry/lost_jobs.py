"""Logs each job that a lost worker held, since that worker cannot do so itself."""

import logging
from contextlib import suppress

from treadle.client.reads import map_jobs
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import Query, Record
from treadle.model.errors import TreadleError
from treadle.model.jobs import State
from treadle.tasks.context import CurrentJob
from treadle.worker.telemetry.capture import logging_about

log = logging.getLogger("treadle")

_MOST_TO_SEARCH = 10_000  # The search delays the jobs' release, so it has a bound.


def log_lost_jobs(engine: Engine, session: str) -> None:
    """Log a warning about each job that the session holds. Call this before the session is released."""

    def if_held(record: Record) -> CurrentJob | None:
        return (
            CurrentJob(record.key, record.line, details=record.details) if record.session == session else None
        )

    with suppress(TreadleError):  # The jobs must be released even if they cannot be listed.
        keys, _ = ops.run(engine.select(Query((State.PROCESSING,)), 0, _MOST_TO_SEARCH))
        for job in filter(None, ops.run(map_jobs(engine, keys, if_held))):
            with logging_about(job):
                log.warning("Job %s (%s) was lost with its process %s", job.id, job.task, session)
