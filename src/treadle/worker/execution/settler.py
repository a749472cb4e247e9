"""The one place where a run gets its outcome."""

import logging
import math
from collections import deque
from contextlib import suppress
from signal import SIGINT, SIGTERM
from subprocess import CalledProcessError
from time import monotonic, sleep

from msgspec import structs

from treadle.client.reads import read_job
from treadle.engines import ops
from treadle.engines.records import MICRO, Details, Record, Settlement
from treadle.model.errors import JobCrashed, JobTimedOut, StoreError
from treadle.model.jobs import Outcome, State
from treadle.model.text import printable_lines
from treadle.policy.causes import failure_of
from treadle.policy.history import Entry
from treadle.policy.retries import Verdict
from treadle.worker.context import WorkerContext
from treadle.worker.execution import hooks
from treadle.worker.execution.batches import Batches
from treadle.worker.execution.run import (
    SETTLED,
    SETTLING,
    STUCK,
    Ending,
    Interrupted,
    Returned,
    Run,
    UnstoredOutput,
)
from treadle.worker.execution.verdicts import NotStarted, RaisedInChild, judge
from treadle.worker.telemetry.capture import logging_about

log = logging.getLogger("treadle")

_TIME_TO_HANDLE_SIGNAL = 0.5
_SIGNAL_WINDOW = 2.0  # seconds in which a job may fail because of a signal
_BETWEEN_TRIES, _LATEST_TRY = 0.01, 600.0  # seconds, for jobs that wait for a deploy
_MAY_BE_ONE_ITEM = (Outcome.FAILED, Outcome.TIMED_OUT, Outcome.CANCELLED)


class Settler:
    """Settles each run exactly once, and keeps the endings in `ended` until the dispatcher reports them.

    Hooks are called before an ending is reported, so that a crash repeats them and never skips them.
    """

    def __init__(self, context: WorkerContext) -> None:
        self.ended: deque[tuple[Run, Ending, float]] = deque()
        self.signalled_at = -math.inf  # when a signal last reached the worker's whole process group
        self._engine = context.engine
        self._registry = context.registry
        self._session = context.session
        self._clock = context.clock
        self._loop = context.loop
        self._paused_lanes = context.paused_lanes
        self._last_try = 0.0
        self.batches = Batches(context.slots)

    def settle(self, run: Run, outcome: Returned) -> None:
        """Settle a run with its encoded result, or with what it raised. Calls after the first do nothing."""
        if not run.move_to(SETTLING):
            return
        if run.members:
            self._settle_batch(run, run.members, outcome)
        else:
            assert not isinstance(outcome, list)
            if run.output:
                outcome = _after_storing_output(run.output, outcome)
            ending: Ending
            if isinstance(outcome, bytes):
                ending = outcome
            else:
                with logging_about(run):
                    ending = self._settlement(run, outcome)
            if run.options:
                self._call_completion_hooks(run, ending)
            elif ending is outcome and not self._registry.middleware:
                # No hook has seen this job. Keeping its arguments until the report would slow the garbage collector.
                run.arguments = None
            self.ended.append((run, ending, monotonic() - run.started))
        run.phase = SETTLED

    def may_block(self, run: Run, outcome: Returned) -> bool:
        """Whether settling may call hooks or the store, which must not happen on the event loop."""
        if run.output or (not isinstance(outcome, bytes) and (self._registry.failure_hooks or run.lane)):
            return True
        return bool(run.options and not run.options.keys().isdisjoint(self._registry.completion_hooks))

    def hand_back(self, *runs: Run) -> None:
        """Return jobs that have not started to their places in the queue."""
        for run in runs:
            self.settle(run, NotStarted())

    def give_up_on(self, run: Run) -> None:
        """Settle a run that was asked to stop, without waiting for its code to return."""
        assert run.stop_reason is not None
        if run.members and run.phase is STUCK and isinstance(run.stop_reason, JobTimedOut):
            # Splitting the batch would leave more stuck code behind. Count this as a crash instead: after two
            # crashes, each item runs alone in a child process.
            crash = JobCrashed(f"Its batch would not stop. {run.stop_reason}")
            crash.__cause__, run.stop_reason = run.stop_reason, crash
        self.settle(run, run.stop_reason)

    def _settle_batch(self, batch: Run, members: list[Run], outcome: Returned) -> None:
        """Give the members their outcomes, unless the call had a failure that any one of them may have caused."""
        if isinstance(outcome, BaseException):
            verdict, outcome = judge(batch, outcome, self._clock.now())
            if verdict.outcome in _MAY_BE_ONE_ITEM or verdict.mismatched_since:
                for member in self.batches.split(batch):
                    member.counted_start = None  # The call that failed has used its start.
                    self.hand_back(member)
                return
        outcomes = outcome if isinstance(outcome, list) else [outcome] * len(members)
        for member, own in zip(members, outcomes, strict=True):
            member.started, member.arguments = batch.started, batch.arguments
            self.settle(member, own)

    def _settlement(self, run: Run, raised: BaseException) -> Settlement:
        """Decide what becomes of a run that has no result, add the attempt to its history, and call any hooks."""
        now = self._clock.now()
        verdict, error = judge(run, raised, now)
        if verdict.outcome is None:
            return self._handed_back(run, began=bool(run.started) and run.stop_reason is not None)
        if verdict.outcome is Outcome.FAILED and self._follows_group_signal(run, error):
            verdict = Verdict(Outcome.INTERRUPTED, 0)  # The signal has probably ended its subprocesses.
        if verdict.mismatched_since and verdict.delay:
            verdict = structs.replace(verdict, delay=max(verdict.delay, self._wait_for_next_try(now)))
        history, started = run.history, run.started + self._clock.offset
        entry = Entry(verdict.outcome, self._session, started, now, verdict.error, verdict.traceback)
        entry.mismatched_since, entry.ended_turns = verdict.mismatched_since, verdict.ended_turns
        entry.place = verdict.place
        history.add(entry)
        settlement = Settlement(run.key, verdict.state, round((verdict.delay or 0) * MICRO), history.stored())
        settlement.awaits = verdict.awaits
        settlement.failure = failure_of(entry) if settlement.state is State.FAILED else None
        if verdict.pauses_lane and verdict.delay and run.lane:
            self._paused_lanes.pause(run.lane, verdict.delay)
        if verdict.error:
            _log_failure(run, verdict)
        if settlement.state is State.FAILED and self._registry.failure_hooks:
            self._call_failure_hooks(run, settlement, error)
        return settlement

    def _wait_for_next_try(self, now: float) -> float:
        """Space out the jobs that wait for a deploy. They come back ahead of newer jobs, so many would starve those."""
        self._last_try = min(max(self._last_try, now) + _BETWEEN_TRIES, now + _LATEST_TRY)
        return self._last_try - now

    def _follows_group_signal(self, run: Run, error: BaseException) -> bool:
        """Whether the job has failed just after a signal reached the worker's whole process group."""
        if isinstance(error, CalledProcessError) and error.returncode in (-SIGINT, -SIGTERM):
            # The subprocess can die before our main thread has run its handler.
            sleep(_TIME_TO_HANDLE_SIGNAL)
        return self.signalled_at > max(run.started, monotonic() - _SIGNAL_WINDOW)

    @staticmethod
    def _handed_back(run: Run, *, began: bool) -> Settlement:
        """Make the job pending with no attempt recorded. If it never began, its rate limits forget the start."""
        if began:
            return Settlement(run.key, State.PENDING)
        run.started = 0
        quotas = run.counted_start.quotas if run.counted_start else None
        history = run.details.history if run.details else ""
        return Settlement(run.key, State.PENDING, unused_starts=quotas, history_at_claim=history)

    def _call_failure_hooks(self, run: Run, settlement: Settlement, error: BaseException) -> None:
        priority = run.definition.placement.priority
        with suppress(StoreError):
            if (record := self._if_still_ours(run)) is None:
                return
            priority = record.priority
        details = structs.replace(
            run.details or Details(), history=settlement.history, finished=round(self._clock.now() * MICRO)
        )
        if isinstance(error, RaisedInChild):
            error.call_hooks(details, priority)
        else:
            hooks.report_failure(self._registry.failure_hooks, self._loop, run, details, priority, error)

    def _call_completion_hooks(self, run: Run, ending: Ending) -> None:
        """Tell what the job belongs to, such as a pipe, that the job is about to complete or to fail for good."""
        options, succeeded = run.options or {}, isinstance(ending, bytes)
        if not isinstance(ending, bytes) and ending.state is not State.FAILED:
            return
        for name in options.keys() & self._registry.completion_hooks.keys():
            try:
                if self._if_still_ours(run):
                    ops.run(self._registry.completion_hooks[name](options[name], succeeded))
            except Exception:
                with logging_about(run):
                    log.exception("The %s of job %s was not told that the job has ended", name, run.id)

    def _if_still_ours(self, run: Run) -> Record | None:
        record = ops.run(read_job(self._engine, run.key))
        return record if record and record.session == self._session else None


def _after_storing_output(output: UnstoredOutput, outcome: bytes | BaseException) -> bytes | BaseException:
    """Return the outcome to record. A job does not complete unless all of its output has been stored."""
    try:
        output.close()
    except (StoreError, Interrupted) as error:
        return error if isinstance(outcome, bytes) else outcome
    return outcome


def _log_failure(run: Run, verdict: Verdict) -> None:
    log.disabled = False  # `dictConfig` disables every logger that it does not name, whenever it is called.
    # A filter or handler that raises must not keep the failure from being recorded.
    with suppress(Exception):
        if verdict.delay is not None:
            log.warning(
                "Job %s (%s) will run again in %.3g s: %r", run.id, run.task, verdict.delay, verdict.error
            )
        elif verdict.state is State.FAILED:
            traceback = printable_lines(verdict.traceback or "").rstrip()
            log.error("Job %s (%s) failed for good:\n%s", run.id, run.task, traceback)
