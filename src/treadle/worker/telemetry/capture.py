"""Sees the `logging` records made inside a worker, without adding a handler or changing a level.

It wraps `Logger.callHandlers`. A handler on the root logger would turn the program's own `basicConfig` off.
A record factory would see records before filters had redacted them, and would make `extra={"job_id": ...}` raise.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Protocol

from treadle.model.fleet import LogLine
from treadle.policy.history import describe, shorten
from treadle.tasks.context import CurrentJob, current


class Sink(Protocol):
    @property
    def session(self) -> str: ...
    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None: ...


sink: ContextVar[Sink | None] = ContextVar("treadle.log_sink", default=None)


@contextmanager
def captured_by(receiver: Sink) -> Iterator[None]:
    """For this context, and those that are copied from it."""
    _wrap_logging()
    token = sink.set(receiver)
    try:
        yield
    finally:
        sink.reset(token)


def relay(line: LogLine, level: int, shown: bool) -> None:
    """Take over a line from the child process that runs the current job."""
    if not shown:
        record = logging.LogRecord(line.logger, level, "", 0, line.message, None, None)
        record.created, record.exc_text = line.time.timestamp(), line.traceback
        logging.getLogger(line.logger).callHandlers(record)
    elif receiver := sink.get():
        receiver.add(line, level, current.get())


@cache
def _wrap_logging() -> None:
    call_handlers = logging.Logger.callHandlers

    def stamp_and_capture(self: logging.Logger, record: logging.LogRecord) -> None:
        if (receiver := sink.get()) is None:
            return call_handlers(self, record)
        job = job if (job := current.get(None)) and job.host else None
        about = (job.id, job.task, job.attempt) if job else (None, None, None)
        for name, value in zip(("job_id", "job_task", "job_attempt"), about, strict=True):
            vars(record).setdefault(name, value)
        vars(record).setdefault("worker_id", receiver.session)
        call_handlers(self, record)
        with suppress(Exception):  # such as a wrong format string, of which a handler has just complained
            error = record.exc_info[1] if record.exc_info else None
            traceback = shorten(record.exc_text) if record.exc_text else describe(error)[1] if error else None
            time, message = datetime.fromtimestamp(record.created, UTC), shorten(record.getMessage())
            line = LogLine(
                time, record.levelname, shorten(record.name), message, traceback, receiver.session, *about
            )
            receiver.add(line, record.levelno, job)
        return None

    logging.Logger.callHandlers = stamp_and_capture  # type: ignore[method-assign]
