"""Turns whatever a run raised into a verdict: how the attempt is recorded, and when the job runs again."""

import logging
import math
from asyncio import CancelledError
from collections.abc import Callable
from traceback import format_exception_only

from msgspec import structs

from treadle.model.errors import JobCrashed, JobTimedOut, TreadleError
from treadle.model.jobs import Outcome, State
from treadle.policy.causes import place_of
from treadle.policy.history import describe
from treadle.policy.retries import Retry, Verdict, leaves_of
from treadle.tasks.functions import module_of
from treadle.tasks.steps import Asleep
from treadle.worker.execution.loop import ExitInSubtask
from treadle.worker.execution.run import CRASHES_BEFORE_ISOLATION, Interrupted, Run

log = logging.getLogger("treadle")

HAND_BACK = Verdict(None, 0)
_WAIT_FOR_DEPLOY = 3600
_SOONEST_OFFER, _LATEST_OFFER = 1, 30


class NotStarted(BaseException):
    """The task's function was not called, so the job goes back to its place and no attempt is recorded."""


class Expired(Exception):
    """The job expired while it was being offered to workers that could not read its arguments."""


class Unrunnable(Exception):
    """Wraps an error that no retry can mend, such as wrong arguments or an unstorable result."""


class CodeMismatch(Unrunnable):
    """Wraps an error that a deploy should mend.

    Either the job's producer checked its arguments against another version of the task, or the code on disk has
    changed and an isolated child cannot import it.
    """


class RaisedInChild(Exception):
    """An error that was raised and judged in a child process. The error itself stays there, for the failure hooks."""

    def __init__(self, verdict: Verdict, call_hooks: Callable[..., None]) -> None:
        self.verdict = verdict
        self.call_hooks = call_hooks


def judge(run: Run, raised: BaseException, now: float) -> tuple[Verdict, BaseException]:
    """The verdict, and the error that it is about. It never raises, whatever the job's error or policy does."""
    # The store does not make a revoked job pending again, but it needs the report to free the job's quotas.
    if run.revoked or not run.started:
        return HAND_BACK, raised
    if run.stop_reason is None and isinstance(raised, RaisedInChild):
        return raised.verdict, raised
    error = _cause_of(run, raised)
    try:
        verdict = _decide(run, error, now)
    except BaseException:
        log.exception("The retry_on or backoff of %s raised, so job %s is not retried", run.task, run.id)
        verdict = Verdict(Outcome.FAILED, None)
    if isinstance(error, Unrunnable) and error.__cause__ is not None:
        error = error.__cause__
    elif verdict.outcome in (None, Outcome.POSTPONED, Outcome.INTERRUPTED):
        return verdict, error
    summary, traceback = describe(error, run.secrets)
    timeout = error.__cause__ if isinstance(error, JobCrashed) else error
    if isinstance(timeout, JobTimedOut) and timeout.stack:
        traceback = timeout.stack + "".join(format_exception_only(error))
    elif isinstance(raised, RaisedInChild):
        traceback = raised.verdict.traceback or traceback  # It shows where the child was stopped.
    elif isinstance(raised, BaseExceptionGroup) and run.stop_reason is None:
        traceback = describe(raised, run.secrets)[1]
    turns = None if run.stop_reason else _turns_ended_by(raised)
    # A job is stopped wherever it happens to be, so that place would only split one cause into many.
    has_place = verdict.state is State.FAILED and run.stop_reason is None
    place = place_of(error, module_of(run.definition.function)) if has_place else None
    return structs.replace(verdict, error=summary, traceback=traceback, ended_turns=turns, place=place), error


def _turns_ended_by(raised: BaseException) -> list[str] | None:
    """The waits whose own errors the task let out. One that it has caught and acted on must not begin again.

    An error that the task has wrapped with `raise ... from` counts as let out.
    """
    errors = [each for leaf in leaves_of(raised) for each in (leaf, leaf.__cause__)]
    ours = (error for error in errors if isinstance(error, TreadleError))
    return [error.ended_turn for error in ours if error.ended_turn] or None


def _cause_of(run: Run, raised: BaseException) -> BaseException:
    if run.stop_reason is not None:
        # Whatever it raised on its way out, the reason is the stop. The traceback shows where it was.
        return run.stop_reason.with_traceback(raised.__traceback__)
    error = deciding_error(run, raised)
    return error.raised if isinstance(error, ExitInSubtask) else error


def deciding_error(run: Run, raised: BaseException) -> BaseException:
    """The error that decides the outcome, so that errors mean the same inside an exception group as outside.

    A permanent error such as `Fail` comes first and any other error second, so that no request to wait hides them.
    """
    if run.asleep_until and isinstance(raised, CancelledError):  # One of its subtasks has put it to sleep.
        return Asleep(math.inf)
    if not isinstance(raised, BaseExceptionGroup):
        return raised
    leaves = leaves_of(raised)
    errors = [leaf for leaf in leaves if not isinstance(leaf, Retry | Asleep)]
    if fails := [error for error in errors if isinstance(error, TreadleError) and error.permanent]:
        return fails[0]
    if errors:
        return errors[0] if len(errors) == 1 else raised
    if retries := [leaf for leaf in leaves if isinstance(leaf, Retry)]:
        longest = max(retries, key=lambda retry: retry.delay)
        longest.pause_lane = any(retry.pause_lane for retry in retries)
        return longest
    return min((leaf for leaf in leaves if isinstance(leaf, Asleep)), key=lambda sleep: sleep.delay)


def _decide(run: Run, error: BaseException, now: float) -> Verdict:
    match error:
        case NotStarted():
            return HAND_BACK
        case Interrupted():
            return Verdict(Outcome.INTERRUPTED, 0)
        case Asleep():
            # Waits that ran side by side have each noted what they need, but only one of their exceptions is here.
            delay = min(error.delay, max(0, (run.asleep_until or now) - now))
            return Verdict(Outcome.POSTPONED, delay, awaits=run.awaits)
        case Expired():
            return Verdict(Outcome.CANCELLED, None)
        case JobCrashed():
            return Verdict(Outcome.LOST, 0 if run.history.crashes < CRASHES_BEFORE_ISOLATION else None)
        case CodeMismatch():
            return _wait_for_deploy(run, now)
        case Unrunnable():
            return Verdict(Outcome.FAILED, None)
    return run.policy.judge(error, run.history.failures)


def _wait_for_deploy(run: Run, now: float) -> Verdict:
    """Offer the job again, less and less often, in the hope that a worker with the right code takes it."""
    earlier = run.history.entries
    since = (earlier[-1].mismatched_since if earlier else None) or now
    if now >= since + _WAIT_FOR_DEPLOY:
        return Verdict(Outcome.FAILED, None)
    delay = min(max(_SOONEST_OFFER, (now - since) / 4), _LATEST_OFFER)
    return Verdict(Outcome.POSTPONED, delay, mismatched_since=since)
