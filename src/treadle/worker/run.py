"""One claim of one job."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from treadle.codec.values import Codec
from treadle.engines.records import Settlement
from treadle.model.errors import InvalidOption, JobCancelled
from treadle.model.jobs import State
from treadle.tasks.context import CurrentJob
from treadle.tasks.registry import Definition

Ending: TypeAlias = bytes | Settlement
"""A stored success, or any other end."""

Ended: TypeAlias = list[tuple["Run", Ending, float]]
"""Runs, how each ended, and how long it took."""

CRASHES_BEFORE_ISOLATION = 2


class Revoked(JobCancelled):
    """The job is no longer this worker's: it was cancelled or deleted, or the lease ran out."""


class Interrupted(JobCancelled):
    """The worker is leaving, and hands the job back."""


class Input(Struct, frozen=True):
    """A workflow job's first argument, still encoded, and the task that it came from."""

    data: bytes
    task: str


class Run(CurrentJob, kw_only=True):
    """Its times are on the monotonic clock."""

    definition: Definition
    on_loop: bool
    claimed_at: float
    isolated: bool = False
    has_slot: bool = False
    started: float = 0
    deadline: float = math.inf
    stopped_at: float = math.inf
    returned: bool = False
    abandoned: bool = False  # it was recorded without waiting for it to stop
    interrupt: Callable[["Run"], object] | None = None
    asyncio_task: asyncio.Task[None] | None = None
    input: Input | None = None
    members: list["Run"] | None = None  # of a batch, whose `error` is theirs to share or to split over
    error: BaseException | None = None

    @property
    def item_ids(self) -> list[str]:
        return [item.id for item in self.members or [self]]

    def _step_codec(self) -> Codec:
        if self.definition.batch:
            raise InvalidOption("A batch task cannot have steps: its items are batched anew each time.")
        return self.definition.signature.codec

    def stop(self, reason: Exception) -> None:
        """Ask it to stop. The first reason stands, but nothing is recorded for a job that is no longer ours."""
        first = self.stop_reason is None
        if first or isinstance(reason, Revoked):
            self.stop_reason = reason
        if first:
            self.stopped_at = time.monotonic()
            if interrupt := self.interrupt:
                interrupt(self)

    def handed_back(self) -> Settlement:
        return Settlement(self.key, State.PENDING)
