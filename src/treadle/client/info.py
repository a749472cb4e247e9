"""Turns a stored record into what users see."""

from datetime import UTC, datetime

import msgspec

from treadle.client.awaits import describe_awaited
from treadle.client.ids import id_of
from treadle.codec.results import decode_head, decode_success
from treadle.codec.signature import Signature
from treadle.engines.records import EXPIRED, MICRO, Record, split_line
from treadle.model.errors import TreadleError
from treadle.model.jobs import Attempt, Awaited, JobInfo, Outcome, Progress, State
from treadle.model.limits import MAX_SECONDS
from treadle.policy.history import Entry, History
from treadle.policy.redaction import Redacted, masked


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment_of(micros: int | None) -> datetime | None:
    return None if micros is None else moment(micros / MICRO)


def describe_job(record: Record, signature: Signature | None = None, redacted: Redacted = ()) -> JobInfo:
    """Return the `JobInfo` for a stored job.

    `signature` decodes the arguments and the result. Without one they are left out, so a record that was read as a
    summary is enough. They are also left out if they cannot be decoded, and `error` then says why.
    Arguments are masked if the job, the signature or `redacted` says so.
    """
    details, history = record.details, History(record.details.history)
    args, kwargs, options, result, error = list[object](), None, None, None, None
    completed = record.state is State.COMPLETED
    try:
        if completed:
            success = (
                decode_success(signature.codec, record.result) if signature else decode_head(record.result)
            )
            started, finished, worker, result = success
            history.add(Entry(Outcome.COMPLETED, worker, started, finished))
        if record.body and signature:
            args, kwargs, options = signature.read(record.body)
    except TreadleError as unreadable:
        error = str(unreadable)
    shown, keywords = masked(args, kwargs, options, [*redacted, *(signature.redacted if signature else ())])
    attempts = [_attempt(entry) for entry in history.entries if entry.outcome]
    last = attempts[-1] if attempts else None
    failure = None if completed else next((each for each in reversed(attempts) if each.error), None)
    ended = last.finished_at if last and completed else moment_of(details.finished)
    began = moment_of(record.claimed) or (last.started_at if last else None)
    if began and ended:  # SQLite's clock is coarser than a worker's.
        began = min(began, ended)
    queue, task = split_line(record.line)
    awaited = [describe_awaited(step) for step in details.awaits or ()]
    return JobInfo(
        id=id_of(record.key, details.alias),
        task=task,
        queue=queue,
        state=record.state,
        priority=record.priority,
        args=shown,
        kwargs=keywords,
        headers=(options or {}).get("headers", {}),
        attempts=history.attempts + (record.state is State.PROCESSING),
        failures=history.failures,
        crashes=history.crashes,
        error=_cause(record) or (failure.error if failure else error),
        traceback=failure.traceback if failure else None,
        result=result,
        progress=msgspec.json.decode(details.progress, type=Progress) if details.progress else None,
        worker=record.session or (last.worker if last else None),
        created_at=moment(record.created / MICRO),
        scheduled_for=None if awaited and _has_no_timeout(record, awaited) else moment_of(details.due),
        started_at=began,
        finished_at=ended,
        history=attempts,
        lane=details.lane,
        unique=details.unique and details.unique.partition("\t")[2],
        unique_for=details.unique_for / MICRO if details.unique_for else None,
        expires_at=moment_of(details.expires),
        after=[id_of(key) for key in details.after or ()],
        tags=list(details.tags or ()),
        caller=id_of(details.caller) if details.caller else None,
        waiting_for=awaited if record.state is State.SCHEDULED else [],
        output_bytes=details.output_bytes or 0,
    )


def _has_no_timeout(record: Record, awaited: list[Awaited]) -> bool:
    """Whether a waiting job's due time means nothing to users.

    A caller is due at its next routine check, and a wait for a signal with no timeout is the longest possible sleep.
    """
    is_for_ever = (record.details.due or 0) >= record.created + MAX_SECONDS * MICRO // 2
    return is_for_ever or all(each.kind == "child" for each in awaited)


def _cause(record: Record) -> str | None:
    """Return a sentence that says why the engine ended the job without running it, or None if it did not."""
    if (cause := record.details.cause) is None:
        return None
    if cause == EXPIRED:
        return "It expired before it could start."
    if cause == record.details.caller:
        return f"Its caller, job {id_of(cause)}, was cancelled or deleted."
    failed = record.state is State.FAILED
    ending = "failed. Retry that job to revive this one" if failed else "was cancelled or is gone"
    return f"It waits for job {id_of(cause)}, which {ending}."


def _attempt(entry: Entry) -> Attempt:
    assert entry.totals and entry.outcome
    started = None if entry.started is None else moment(entry.started)
    number, finished = entry.totals[0], moment(entry.finished)
    return Attempt(number, entry.outcome, entry.worker, started, finished, entry.error, entry.traceback)
