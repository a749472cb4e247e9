"""A run: one claimed job, from its claim until its outcome is ready to report."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import Protocol, TypeAlias

from msgspec import Struct, structs

from treadle.codec.values import Codec
from treadle.engines.records import Settlement
from treadle.model.errors import InvalidOption, JobCancelled, JobTimedOut
from treadle.policy.retries import RetryPolicy
from treadle.tasks.context import CurrentJob
from treadle.tasks.registry import Definition
from treadle.worker.execution.rates import CountedStart

Returned: TypeAlias = bytes | BaseException | list[bytes | BaseException]
"""What an attempt gave: its encoded result or what it raised, or a list with one of those for each item of a batch."""

Ending: TypeAlias = bytes | Settlement
"""What is reported to the store for a run: its encoded result, or a settlement for any other end."""

Ended: TypeAlias = list[tuple["Run", Ending, float]]
"""Runs, how each ended, and how many seconds it took."""

CRASHES_BEFORE_ISOLATION = 2


class Phase(IntEnum):
    """How far a run has come. It only moves forward, and it may skip phases."""

    QUEUED = 0  # It waits for a slot.
    RUNNING = 1  # A thread, an asyncio task or a child process has it.
    STUCK = 2  # It was asked to stop and has not, so its slot has gone to other jobs.
    SETTLING = 3  # The settler is deciding its outcome and calling hooks. Nothing can stop it now.
    SETTLED = 4  # Its outcome is ready to report. Stuck code may still be running, but no longer counts.


# Looking a member up on an enum is slow on Python 3.11, and these are used for every job.
QUEUED, RUNNING, STUCK, SETTLING, SETTLED = Phase

_changing_phase = threading.Lock()


class Revoked(JobCancelled):
    """The job is no longer this worker's: it was cancelled or deleted, or the lease ran out."""


class Interrupted(JobCancelled):
    """The job has to stop through no fault of its own, and goes back with no retry spent."""


class Input(Struct, frozen=True):
    """A workflow job's first argument, still encoded, and the task that it came from."""

    data: bytes
    task: str


class UnstoredOutput(Protocol):
    """What a run has emitted that is not in the store yet. `output.OutputBuffer` explains these members."""

    chunks: deque[bytes]

    def flush(self) -> None: ...
    def close(self) -> None: ...


class Run(CurrentJob, kw_only=True):
    """A claimed job, or a batch of them, in a worker. Its times are on the monotonic clock."""

    definition: Definition
    on_loop: bool
    claimed_at: float
    phase: Phase = QUEUED
    isolated: bool = False
    has_slot: bool = False
    started: float = 0
    deadline: float = math.inf
    stopped_at: float = math.inf
    interrupt: Callable[["Run"], object] | None = None  # makes its code notice a stop
    kill: Callable[[], None] | None = None  # ends its code for certain, which only a process allows
    read_stack: Callable[[], str | None] | None = None  # asks its child process, and may take half a second
    input: Input | None = None
    counted_start: CountedStart | None = None  # only for a task that has a rate
    members: list["Run"] | None = None  # only for a batch
    output: UnstoredOutput | None = None  # only once it has emitted something

    @property
    def is_settled(self) -> bool:
        return self.phase is SETTLED

    @property
    def item_ids(self) -> list[str]:
        return [item.id for item in self.members or [self]]

    @property
    def tags(self) -> list[str]:
        first, *others = self.item_tags
        return [tag for tag in first if all(tag in tags for tags in others)] if others else first

    @property
    def item_tags(self) -> list[list[str]]:
        return [list(item.details.tags or ()) if item.details else [] for item in self.members or [self]]

    @property
    def policy(self) -> RetryPolicy:
        """The task's rules for retries, with this job's own number of them."""
        if self.options and "retries" in self.options:
            return structs.replace(self.definition.policy, retries=self.options["retries"])
        return self.definition.policy

    @property
    def retries_left(self) -> int:
        return max(0, self.policy.retries - self.history.failures)

    @property
    def revoked(self) -> bool:
        return isinstance(self.stop_reason, Revoked)

    def _step_codec(self) -> Codec:
        return self.definition.signature.codec

    def _refuse_in_batch(self, what: str) -> None:
        if self.definition.batch:
            raise InvalidOption(f"A batch task cannot have {what}: its items are batched anew each time.")

    def stop(self, reason: Exception) -> None:
        """Ask the job's code to stop. Any thread may call this, any number of times.

        An async or isolated job is interrupted, but a job on a thread stops only when it checks for a cancel.
        The first reason is kept, except that `Revoked` replaces it: nothing is recorded for a job that is not ours.
        """
        with _changing_phase:
            first = self.stop_reason is None and self.phase < SETTLING
            if first or isinstance(reason, Revoked):
                self.stop_reason = reason
            if first:
                self.stopped_at = time.monotonic()
        if first and (interrupt := self.interrupt):
            interrupt(self)

    def revoke(self) -> None:
        self.stop(Revoked(f"Job {self.id} was cancelled, deleted or given to another worker."))

    def timed_out(self) -> JobTimedOut:
        return JobTimedOut(f"It ran past its timeout of {self.deadline - self.started:.6g} s.")

    def move_to(self, phase: Phase) -> bool:
        """Enter a later phase. Of several threads that try to enter the same one, only the first gets True."""
        with _changing_phase:
            if self.phase >= phase:
                return False
            self.phase = phase
            return True
