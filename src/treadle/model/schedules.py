"""What users see of a schedule."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    """A schedule as it was when it was read.

    It has either `cron` and `tz`, or `every` in seconds, and `when` gives that rule as text. `declared` is true if
    the schedule comes from code. `skipped` counts the ticks at which the previous run was still unfinished.
    `jobs` is how many jobs one run has. For a workflow, `task`, `queue` and the arguments are those of its last task.
    """

    name: str
    task: str
    queue: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    when: str
    cron: str | None
    tz: str | None
    every: float | None
    overlap: bool
    catch_up: int
    declared: bool
    paused: bool
    next_run: datetime | None
    last_run: datetime | None
    last_job: str | None
    runs: int
    skipped: int
    jobs: int = 1
