"""Captures the `logging` records made inside a worker, without adding a handler or changing a level.

It wraps `Logger.callHandlers` while a worker runs, because none of the supported hooks would do. A handler on the
root logger would turn the program's own `basicConfig` off, and would miss loggers that do not propagate. A record
factory would see records before filters had redacted them, and would make `extra={"job_id": ...}` raise.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Protocol

from treadle.engines.forks import reset_in_child
from treadle.model.fleet import LogLine
from treadle.policy.history import describe, shorten
from treadle.policy.redaction import scrubbed
from treadle.tasks.context import CurrentJob, current, running_job

_USUAL = vars(logging.makeLogRecord({})).keys()  # A record has any other attribute from its `extra`.


class Sink(Protocol):
    """Receives the captured lines of the process whose id is `session`, which is part of the worker `worker_id`."""

    @property
    def worker_id(self) -> str: ...
    @property
    def session(self) -> str: ...
    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None: ...


sink: ContextVar[Sink | None] = ContextVar("treadle.log_sink", default=None)
in_log_handler: ContextVar[bool] = ContextVar("treadle.in_log_handler", default=False)
"""Whether handlers are showing a captured record, so that what they write is not something that the job prints."""
_subject: ContextVar[CurrentJob | None] = ContextVar("treadle.log_subject", default=None)


@contextmanager
def logging_about(job: CurrentJob) -> Iterator[None]:
    """Treat the records that are logged in this block as the job's, on a thread that need not be running the job."""
    token = _subject.set(job)
    try:
        yield
    finally:
        _subject.reset(token)


def job_in_context() -> CurrentJob | None:
    """Return the job that a record would be about if it were logged here."""
    return _subject.get() or running_job()


def worker_in_context() -> str:
    """Return the id of the worker that captures the records logged here, or "" if none does."""
    return receiver.worker_id if (receiver := sink.get()) else ""


@contextmanager
def captured_by(receiver: Sink) -> Iterator[None]:
    """Send `receiver` the records that are logged in this context, and in the contexts that are copied from it."""
    _hook.acquire()
    token = sink.set(receiver)
    try:
        yield
    finally:
        _hook.release()
        sink.reset(token)


def relay(line: LogLine, level: int, shown: bool) -> None:
    """Capture a line that an isolated job logged in its child process, and show it here unless the child has."""
    if not shown:
        record = logging.LogRecord(line.logger, level, "", 0, line.message, None, None)
        record.created, record.exc_text = line.time.timestamp(), line.traceback
        logging.getLogger(line.logger).callHandlers(record)
    elif receiver := sink.get():
        receiver.add(line, level, current.get())


def label(record: logging.LogRecord, receiver: Sink, job: CurrentJob | None) -> None:
    """Give a record the attributes that name its worker and its job, unless it has them already."""
    for name, value in zip(("job_id", "job_task", "job_attempt"), _about(job), strict=True):
        vars(record).setdefault(name, value)
    vars(record).setdefault("worker_id", receiver.worker_id)
    vars(record).setdefault("worker_process", receiver.session)


def _scrub(record: logging.LogRecord, secrets: Sequence[str]) -> None:
    """Take redacted arguments out of a record before any handler sees it. Its exception is left only as text."""
    with suppress(Exception):  # A handler will report such faults as a wrong format string.
        record.msg, record.args = scrubbed(record.getMessage(), secrets), None
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_text, record.exc_info = describe(error, secrets)[1], None
    for name in vars(record).keys() - _USUAL:
        with suppress(Exception):  # A value's `__str__` may raise.
            if (clean := scrubbed(text := str(getattr(record, name)), secrets)) != text:
                setattr(record, name, clean)


def store(record: logging.LogRecord, receiver: Sink, job: CurrentJob | None) -> None:
    """Pass a record to `receiver`, as a line that is fit to be stored."""
    error, text = record.exc_info[1] if record.exc_info else None, record.exc_text
    traceback = shorten(text) if text else describe(error)[1] if error else None
    time, name = datetime.fromtimestamp(record.created, UTC), shorten(record.name)
    contents = (time, record.levelname, name, shorten(record.getMessage()), traceback)
    receiver.add(LogLine(*contents, receiver.session, *_about(job)), record.levelno, job)


def _about(job: CurrentJob | None) -> tuple[str | None, str | None, int | None]:
    return (job.id, job.task, job.attempt) if job else (None, None, None)


class _Hook:
    """Keeps `Logger.callHandlers` wrapped for as long as any worker in the process has acquired the hook."""

    def __init__(self) -> None:
        self._users = 0
        reset_in_child(self, _Hook._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def acquire(self) -> None:
        with self._lock:
            if not self._users:
                self._install()
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            # If another library has wrapped the method since, restoring the original would remove its wrapper too.
            if not self._users and logging.Logger.callHandlers is self._wrapper:
                logging.Logger.callHandlers = self._original  # type: ignore[method-assign]

    def _install(self) -> None:
        call_handlers = logging.Logger.callHandlers

        def wrapper(logger: logging.Logger, record: logging.LogRecord) -> None:
            # An earlier wrapper that could not be removed only passes records on, so none is captured twice.
            if (receiver := sink.get()) is None or wrapper is not self._wrapper:
                return call_handlers(logger, record)
            job = job_in_context()
            label(record, receiver, job)
            if job and (secrets := job.secrets):
                _scrub(record, secrets)
            token = in_log_handler.set(True)
            try:
                call_handlers(logger, record)
            finally:
                in_log_handler.reset(token)
            with suppress(Exception):  # A handler has already reported such faults as a wrong format string.
                store(record, receiver, job)
            return None

        self._original, self._wrapper = call_handlers, wrapper
        logging.Logger.callHandlers = wrapper  # type: ignore[method-assign, assignment]


_hook = _Hook()
