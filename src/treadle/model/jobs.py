"""What users see of a job."""

import reprlib
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

T = TypeVar("T")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


class TextEnum(StrEnum):
    """An enum whose members print as plain strings, also inside lists and dicts."""

    def __repr__(self) -> str:
        return repr(self.value)


class State(TextEnum):
    """Where a job is in its life.

    A job is `scheduled` until its time comes, `waiting` until the jobs before it end, `pending` until a worker
    claims it, and then `processing`. It ends as `completed`, `failed` or `cancelled`.
    """

    SCHEDULED = "scheduled"
    WAITING = "waiting"
    PENDING = "pending"
    PROCESSING = "processing"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        """Whether this is one of the final states: `completed`, `failed` or `cancelled`."""
        return self in FINISHED


UNSTARTED = (State.SCHEDULED, State.WAITING, State.PENDING)
UNFINISHED = (*UNSTARTED, State.PROCESSING)
FINISHED = (State.COMPLETED, State.FAILED, State.CANCELLED)


class Outcome(StrEnum):
    """How one attempt ended. Only `failed` and `timed_out` spend a retry."""

    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    POSTPONED = "postponed"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    CANCELLED = "cancelled"


class Progress(Struct, frozen=True):
    """How far a job has come, as its task last reported. `total` is None if the task has not given one."""

    done: int | float
    total: int | float | None = None
    message: str | None = None


class Attempt(Struct, frozen=True):
    """One run of a job that has ended: who ran it, when, and with what outcome. `number` counts from 1."""

    number: int
    outcome: Outcome
    worker: str
    started_at: datetime | None
    finished_at: datetime
    error: str | None
    traceback: str | None


class Awaited(Struct, frozen=True):
    """Something that a sleeping job waits for, by the name that its task gave to `wait_for` or `call`."""

    kind: Literal["signal", "child"]
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"


class JobInfo(Struct, frozen=True, kw_only=True):
    """A job as it was when it was read. `error` and `traceback` are None once it has completed.

    `after` has the ids of the jobs that it waits for, or waited for. `caller` is the id of the job whose child it is.
    `waiting_for` has the signals and children that would wake it. `output_bytes` is the size of what it has emitted.
    `unique_for` is how many seconds the job keeps its `unique` key after it has completed.
    """

    id: str
    task: str
    queue: str
    state: State
    priority: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    headers: dict[str, str]
    attempts: int
    failures: int
    crashes: int
    error: str | None
    traceback: str | None
    result: Any
    progress: Progress | None
    worker: str | None
    created_at: datetime
    scheduled_for: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    history: list[Attempt]
    lane: str | None = None
    unique: str | None = None
    unique_for: float | None = None
    expires_at: datetime | None = None
    after: list[str] = []
    tags: list[str] = []
    caller: str | None = None
    waiting_for: list[Awaited] = []
    output_bytes: int = 0

    def __repr__(self) -> str:
        keywords = (f"{name}={_BRIEF.repr(value)}" for name, value in self.kwargs.items())
        call = f"{self.task}({', '.join([*map(_BRIEF.repr, self.args), *keywords])})"
        if self.state is State.COMPLETED:
            return f"<JobInfo {self.id} {call} completed: {_BRIEF.repr(self.result)}>"
        return (
            f"<JobInfo {self.id} {call} {self.state}{f': {_BRIEF.repr(self.error)}' if self.error else ''}>"
        )


class Page(Struct, Generic[T], frozen=True):
    """One page of a listing. Iterate over it for its `items`; `total` counts the matches on all pages."""

    items: list[T]
    total: int

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class QueueInfo(Struct, frozen=True):
    """A snapshot of a queue. `counts` has its jobs by state, and `tasks` has the same counts for each task.

    `unserved` counts, by task, the pending jobs that no live worker would take. `limits` describes, by task, the
    limits that are in force.
    """

    name: str
    paused: bool
    counts: dict[State, int]
    tasks: dict[str, dict[State, int]]
    unserved: dict[str, int]
    limits: dict[str, str] = {}
