"""What happens to a job whose attempt raised."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from treadle.model import limits
from treadle.model.errors import JobTimedOut, TreadleError
from treadle.model.jobs import Outcome, State
from treadle.model.limits import Duration
from treadle.policy.backoff import Backoff, constant, exponential, linear

RetryOn: TypeAlias = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]

_UNCALLED: tuple[object, ...] = (exponential, linear, constant)


class Retry(TreadleError):
    """Raise this in a task to run the job again after `delay`. It does not use up one of the job's retries.

    There is no limit on how often a job can raise it. With `pause_lane`, the job's lane is paused for `delay` too, in
    every task. That suits a service that has answered 429 Too Many Requests.
    """

    def __init__(self, message: str = "", *, delay: Duration = 1, pause_lane: bool = False) -> None:
        super().__init__(message)
        self.delay = limits.wait("delay", delay)
        self.pause_lane = pause_lane


class Fail(TreadleError):
    """Raise this in a task to fail the job at once, even if it has retries left."""

    permanent = True


class Verdict(Struct, frozen=True):
    """How an attempt that gave no result is recorded, and what becomes of its job."""

    outcome: Outcome | None  # None if the run does not count as an attempt
    delay: float | None  # the seconds until the job runs again, or None if it has ended
    error: str | None = None
    traceback: str | None = None
    mismatched_since: float | None = None
    awaits: list[str] | None = None  # the steps whose arrival ends the delay
    ended_turns: list[str] | None = None  # as in a history's `Entry`
    place: str | None = None  # as in a history's `Entry`
    pauses_lane: bool = False

    @property
    def state(self) -> State:
        if self.delay is None:
            return State.CANCELLED if self.outcome is Outcome.CANCELLED else State.FAILED
        return State.SCHEDULED if self.delay else State.PENDING


class RetryPolicy(Struct, frozen=True):
    """A task's rules for retries: how many it gets, how long each waits, and which errors are retried."""

    retries: int
    backoff: Backoff
    retry_on: RetryOn

    def __post_init__(self) -> None:
        limits.whole("retries", self.retries, 0)
        if not callable(self.backoff) or self.backoff in _UNCALLED:
            raise limits.refuse("backoff", "exponential(), linear(), constant() or a function", self.backoff)
        if not _can_filter(self.retry_on):
            raise limits.refuse(
                "retry_on", "an exception class, a tuple of them or a function", self.retry_on
            )

    def judge(self, error: BaseException, earlier_failures: int) -> Verdict:
        """Decide whether and when a job runs again after this error."""
        if isinstance(error, Retry):
            return Verdict(Outcome.POSTPONED, error.delay, pauses_lane=error.pause_lane)
        outcome = Outcome.TIMED_OUT if isinstance(error, JobTimedOut) else Outcome.FAILED
        is_permanent = isinstance(error, TreadleError) and error.permanent
        if is_permanent or earlier_failures >= self.retries or not self._covers(error):
            return Verdict(outcome, None)
        return Verdict(outcome, limits.wait("The backoff", self.backoff(earlier_failures + 1)))

    def _covers(self, error: BaseException) -> bool:
        """Return whether `retry_on` matches an error. An exception group matches if any error in it does."""
        if isinstance(self.retry_on, type | tuple):
            return any(isinstance(each, self.retry_on) for each in (error, *leaves_of(error)))
        return any(map(self.retry_on, leaves_of(error)))


def leaves_of(error: BaseException) -> list[BaseException]:
    """The errors inside an exception group, however it is nested. Any other error is its own leaf."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves_of(inner)]
    return [error]


def _can_filter(retry_on: object) -> bool:
    if not isinstance(retry_on, type | tuple):
        return callable(retry_on)
    kinds = retry_on if isinstance(retry_on, tuple) else (retry_on,)
    return all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds)
