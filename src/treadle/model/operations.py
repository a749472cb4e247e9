"""What operators see: lanes, backlogs, groups of failures, and what keeps a job from running."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from treadle.model.jobs import JobInfo

HoldupKind: TypeAlias = Literal[
    "time",
    "signal",
    "child",
    "dependency",
    "unique",
    "queue_paused",
    "lane_paused",
    "no_worker",
    "limit",
    "batch",
    "turn",
]


class LaneInfo(Struct, frozen=True):
    """A snapshot of a lane. `tasks` has its `pending` jobs by task. A pause with no end has no `paused_until`."""

    name: str
    pending: int
    tasks: dict[str, int]
    paused: bool
    paused_until: datetime | None


class Backlog(Struct, frozen=True):
    """A task's pending jobs in one queue that another worker could start now, since no pause or limit holds them.

    `oldest_wait` is the longest that one of them has been ready, in seconds.
    """

    queue: str
    task: str
    jobs: int
    oldest_wait: float


class Holdup(Struct, frozen=True):
    """What keeps a job from running. `name` is that of the thing in question, such as a lane or a signal."""

    kind: HoldupKind
    text: str
    name: str | None = None
    until: datetime | None = None

    def __str__(self) -> str:
        return self.text


class FailureInfo(Struct, frozen=True):
    """The failed jobs of one task that raised the same type of error in the same place.

    `sample` is the one that failed last, without its arguments. A timeout or a crash has no `place`.
    """

    id: str
    task: str
    error_type: str
    place: str | None
    count: int
    first_at: datetime
    last_at: datetime
    sample: JobInfo
