"""Decides how an unsuccessful attempt is recorded."""

import logging
import time

from msgspec import structs

from treadle.client.info import describe_job
from treadle.engines.records import MICRO, Details, Record, Settlement
from treadle.model.errors import JobCrashed
from treadle.model.jobs import JobInfo, Outcome, State
from treadle.model.text import printable_lines
from treadle.policy.history import Entry, describe
from treadle.policy.retries import Verdict
from treadle.tasks.steps import Asleep
from treadle.worker.run import CRASHES_BEFORE_ISOLATION, Interrupted, Revoked, Run

log = logging.getLogger("treadle")


class Unrunnable(Exception):
    """Wraps an error that no retry can mend, such as wrong arguments or an unstorable result."""


class Outcomes:
    """`clock_offset` turns this machine's monotonic time into the store's time."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.clock_offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self.clock_offset

    def settle(self, run: Run, error: BaseException) -> tuple[Settlement, BaseException]:
        """The settlement, and the error that it records."""
        if isinstance(run.stop_reason, Revoked) or run.abandoned or not run.started:
            return run.handed_back(), error
        if run.stop_reason is not None and run.stop_reason is not error:
            error = run.stop_reason.with_traceback(error.__traceback__)  # which shows where it was stopped
        if run.members:
            run.error = error
            return run.handed_back(), error
        history = run.history
        verdict = _judge(run, error, history.failures, history.crashes)
        if isinstance(error, Unrunnable) and error.__cause__:
            error = error.__cause__
        entry = Entry(verdict.outcome, self.session, run.started + self.clock_offset, self.now())
        if verdict.outcome not in (Outcome.POSTPONED, Outcome.INTERRUPTED):
            entry.error, entry.traceback = describe(error)
            _log_failure(run, entry, verdict.delay)
        history.add(entry)
        state = State.FAILED if verdict.delay is None else State.SCHEDULED if verdict.delay else State.PENDING
        return Settlement(run.key, state, round((verdict.delay or 0) * MICRO), history.stored()), error

    def as_failed(self, run: Run, settlement: Settlement, priority: int) -> JobInfo:
        """The job as it will be once this failure is recorded."""
        details = structs.replace(
            run.details or Details(), history=settlement.history, finished=round(self.now() * MICRO)
        )
        record = Record(run.key, run.line, State.FAILED, priority, details, run.body, None, None, None)
        return structs.replace(describe_job(record, run.definition.signature), progress=run.last_progress)


def _judge(run: Run, error: BaseException, failures: int, crashes: int) -> Verdict:
    if isinstance(error, Interrupted):
        return Verdict(Outcome.INTERRUPTED, 0)
    if isinstance(error, Asleep):
        return Verdict(Outcome.POSTPONED, error.delay)
    if isinstance(error, JobCrashed):
        return Verdict(Outcome.LOST, 0 if crashes < CRASHES_BEFORE_ISOLATION else None)
    if isinstance(error, Unrunnable):
        return Verdict(Outcome.FAILED, None)
    policy = run.definition.policy
    try:
        if run.options and "retries" in run.options:
            policy = structs.replace(policy, retries=run.options["retries"])
        return policy.judge(error, failures)
    except Exception:
        log.exception("The retry_on or backoff of %s raised, so job %s is not retried", run.task, run.id)
        return Verdict(Outcome.FAILED, None)


def _log_failure(run: Run, entry: Entry, delay: float | None) -> None:
    if delay is None:
        traceback = printable_lines(entry.traceback or "").rstrip()
        log.error("Job %s (%s) failed for good:\n%s", run.id, run.task, traceback)
    else:
        log.warning("Job %s (%s) will run again in %.3g s: %r", run.id, run.task, delay, entry.error)
