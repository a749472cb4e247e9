"""What users see of a schedule."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    """It has `cron` and `tz`, or `every` in seconds; `when` is either, as text.

    `declared` ones come from code. `skipped` counts the ticks that found the last run unfinished.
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
