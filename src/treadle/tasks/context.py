"""What a task can see of its own job, and do to it."""

import math
from contextvars import ContextVar
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from treadle.client.ids import id_of
from treadle.client.info import moment_of
from treadle.codec.signature import Options
from treadle.engines.records import Details, split_line
from treadle.model import limits
from treadle.model.errors import NoCurrentJob
from treadle.model.jobs import Progress
from treadle.policy.history import History

_MAX_MESSAGE = 1000


class Host(Protocol):
    """Whatever runs the job."""

    def progressed(self, job: "CurrentJob") -> None: ...


class CurrentJob(Struct, eq=False):
    """The running job. In a plain call of a task it is a stand-in, with no `host`, that stores nothing."""

    key: int
    line: str
    body: bytes = b""
    host: Host | None = None
    details: Details | None = None
    options: Options = None
    stop_reason: Exception | None = None
    last_progress: Progress | None = None

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id} of {self.task}>"

    @property
    def id(self) -> str:
        return id_of(self.key, self.details.alias if self.details else None) if self.host else "direct-call"

    @property
    def queue(self) -> str:
        return split_line(self.line)[0]

    @property
    def task(self) -> str:
        return split_line(self.line)[1]

    @property
    def history(self) -> History:
        return History(self.details.history if self.details else "")

    @property
    def attempt(self) -> int:
        """1 on the first run, and one more on each run after it, whatever ended the last."""
        return self.history.attempts + 1

    @property
    def cancelled(self) -> bool:
        """True once the job should stop: it was cancelled or timed out, or its worker is leaving."""
        return self.stop_reason is not None

    @property
    def scheduled_for(self) -> datetime | None:
        return moment_of(self.details.due) if self.details else None

    @property
    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = (self.options or {}).get("headers", {})
        return headers

    def raise_if_cancelled(self) -> None:
        if self.stop_reason is not None:
            raise self.stop_reason

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the job is. It is cheap enough for a tight loop, and raises once the job should stop."""
        self.raise_if_cancelled()
        if message is not None:
            message = str(message)[:_MAX_MESSAGE].encode(errors="backslashreplace").decode()
        last = self.last_progress or Progress(0)
        self.last_progress = Progress(
            _number(done),
            last.total if total is None else _number(total),
            last.message if message is None else message,
        )
        if self.host:
            self.host.progressed(self)

    def advance(self, amount: float = 1) -> None:
        """Add to the progress so far."""
        self.progress((self.last_progress.done if self.last_progress else 0) + _number(amount))


def _number(value: float) -> float:
    try:
        if math.isfinite(value):
            return value if type(value) is int else float(value)
    except (TypeError, OverflowError):
        pass
    raise limits.refuse("Progress", "a finite number", value)


current: ContextVar[CurrentJob] = ContextVar("treadle.current_job")


def current_job() -> CurrentJob:
    try:
        return current.get()
    except LookupError:
        raise NoCurrentJob("current_job() works only inside a task.") from None
