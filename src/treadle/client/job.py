"""A handle on one stored job."""

from collections import deque
from difflib import get_close_matches
from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct, structs

from treadle.client.actions import change_jobs, retry_job
from treadle.client.causes import error_of, read_causes
from treadle.client.client import MAX_PAGE, Client
from treadle.client.holdups import holdup_of
from treadle.client.ids import id_of
from treadle.client.info import describe_job
from treadle.client.logs import job_log, read_log
from treadle.client.output import Output
from treadle.client.reads import read_job
from treadle.client.signals import encode_signal, send_signal
from treadle.client.stacks import ask_for_stack
from treadle.codec.results import decode_success
from treadle.engines.ops import Op, twins
from treadle.engines.records import RETURN, Action, Record, split_line
from treadle.model import celery_spellings, limits
from treadle.model.errors import JobNotFound, ResultTimeout
from treadle.model.fleet import LogLine
from treadle.model.jobs import JobInfo, State
from treadle.model.limits import Duration
from treadle.model.operations import Holdup

R = TypeVar("R")

_URGENCY = {State.FAILED: 0, State.CANCELLED: 1, State.COMPLETED: 3}


def urgency(state: State) -> int:
    """A key that sorts jobs by how much they need a look: failed, then cancelled, unfinished and completed."""
    return _URGENCY.get(state, 2)


class Job(Struct, Generic[R], frozen=True, gc=False):
    """A handle on a stored job, to wait for its result, inspect it, or cancel, retry or delete it.

    The handle stays with this job even if its custom id is later given to another. `created` is true if the enqueue
    that returned the handle stored the job, and false if it found an existing one. It is always true for an enqueue
    in a transaction, which cannot know.
    """

    client: Client
    key: int
    alias: str | None = None
    created: bool = True
    line: str | None = None  # It is known if the handle came from an enqueue, and serves only the repr.

    @property
    def id(self) -> str:
        """The job's id, which `app.job` takes: the custom id if it has one, or else a generated one."""
        return id_of(self.key, self.alias)

    def whereabouts(self) -> tuple[Client, int]:
        """Tell `as_completed` whom to ask about the job, and by what name. It is internal."""
        return self.client, self.key

    def __repr__(self) -> str:
        return f"<Job {self.id} of {split_line(self.line)[1]}>" if self.line else f"<Job {self.id}>"

    if not TYPE_CHECKING:  # A type checker would take it for a promise of every attribute.

        def __getattr__(self, name):
            raise celery_spellings.no_attribute(self, name, celery_spellings.JOB)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.client, self.key) == (other.client, other.key)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)

    def _key(self) -> Op[int]:
        """Return the job's key in the store. A job from a transaction has only a ticket for it at first."""
        return self.client.redeem(self.key)

    def _info(self) -> Op[JobInfo]:
        """Return a snapshot of the job as it is now. Raises JobNotFound if the job has been deleted."""
        for _, info in (yield from self.client.read([(yield from self._key())])):
            return info
        raise JobNotFound(self.id)

    def _holdup(self) -> Op[Holdup | None]:
        """Return what keeps the job from running, such as a pause or a limit. None if it is running or has finished."""
        if (record := (yield from read_job(self.client.engine, (yield from self._key())))) is None:
            raise JobNotFound(self.id)
        return (yield from holdup_of(self.client, record))

    def _result(self, timeout: Duration | None = None) -> Op[R]:
        """Wait for the job's value. Raises JobFailed, JobCancelled, or TimeoutError after `timeout`."""
        seconds = limits.timeout(timeout)
        if (record := (yield from self.client.results.wait((yield from self._key()), seconds))) is None:
            raise JobNotFound(self.id)
        if not record.state.finished:
            raise self._timed_out(record, seconds)
        return (yield from self._value_of(record))

    def _value_of(self, record: Record) -> Op[R]:
        """Return a finished job's result, or raise the error that says why it has none."""
        if record.state is State.COMPLETED:
            value: R = decode_success(self.client.signature_of(record).codec, record.result).value
            return value
        raise error_of((yield from read_causes(self.client.engine, record)), self.id)

    def _timed_out(self, record: Record, seconds: float) -> ResultTimeout:
        """Return the error for a wait that has timed out, with a hint at why the job has not finished."""
        queue, task = split_line(record.line)
        hint = ""
        if record.state is State.PENDING:
            hint = f" Is a worker for {task} running on queue {queue!r} of {self.client.engine.address}?"
            known = self.client.signatures
            if task not in known and (alike := get_close_matches(task, known, 1, 0.85)):
                hint += f" Or did you mean {alike[0]}?"
        elif record.state is State.WAITING:
            hint = " See its workflow() for the jobs before it, and `treadle queues` for any that no worker takes."
        elif (info := describe_job(record)).waiting_for:
            hint = f" It waits for {' and '.join(map(str, info.waiting_for))}."
        elif info.error:
            hint = f" Its last attempt ended with {info.error}"
        return ResultTimeout(f"Job {self.id} is still {record.state} after {seconds:g} s.{hint}")

    def _signal(self, name: str, value: object = None) -> Op[bool]:
        """Send the job a value, which is kept until the job asks for it with `wait_for`.

        Returns False if the job has already finished or is gone, and then sends nothing.
        """
        name, data = limits.name("A signal's name", name), encode_signal(self.client.codec_for_all(), value)
        return (yield from send_signal(self.client.engine, (yield from self._key()), name, data))

    def output(self, after: int = 0, timeout: Duration | None = None) -> Output:
        """Iterate over the chunks that the job emits, in order, until the job ends. The first `after` are skipped.

        Raises ResultTimeout if the job is silent for `timeout`, and JobNotFound if it is deleted.
        """
        return Output(self.client, self.key, self.alias, after, timeout)

    def aoutput(self, after: int = 0, timeout: Duration | None = None) -> Output:
        """The asyncio form of `output`, for `async for`."""
        return self.output(after, timeout)

    def _logs(self) -> Op[list[LogLine]]:
        """Return what the job's attempts logged or printed, oldest first. The last 256 KiB are kept."""
        key = yield from self._key()
        for _, info in (yield from self.client.read([key], with_args=False)):
            ended = max((attempt.finished_at.timestamp() for attempt in info.history), default=0)
            return (yield from read_log(self.client.engine.logs, job_log(key), ended))
        raise JobNotFound(self.id)

    def _stack(self) -> Op[str]:
        """Return where the job's code is now, as text. Its worker answers within about a second.

        Raises JobNotRunning, or WorkerUnresponsive after 3 seconds with no answer.
        """
        return (yield from ask_for_stack(self.client.engine, (yield from self._key()), self.id))

    def _workflow(self, limit: int = 200, *, with_results: bool = False) -> Op[list[JobInfo]]:
        """Return the nearest `limit` jobs that are connected to this one, oldest first and without their arguments.

        A job is connected to those that it waits for, to its caller, and to its dependants and children. If they do
        not all fit, failed ones are taken first and completed ones last.
        """
        limits.whole("limit", limit, 1, MAX_PAGE)
        found: dict[int, JobInfo] = {}
        frontier = deque([(yield from self._key())])
        seen = set(frontier)
        while frontier and len(found) < limit:
            key = frontier.popleft()
            read = yield from self.client.read([key], with_args=False, with_results=with_results)
            for record, job in read:
                if job.task != RETURN or not found:
                    found[key] = job
                # Each child comes with a return job, which is not shown.
                dependants = yield from self.client.engine.dependants(key, 2 * MAX_PAGE)
                neighbours = [
                    each for each in dict.fromkeys([*record.details.above, *dependants]) if each not in seen
                ]
                seen.update(neighbours)
                if len(seen) <= limit:
                    frontier += neighbours
                elif neighbours and len(found) < limit:
                    states = yield from self.client.states(neighbours)
                    ranked = sorted(
                        (each for each in neighbours if each in states),
                        key=lambda each: urgency(states[each]),
                    )
                    failed = sum(state is State.FAILED for state in states.values())
                    # A failure is followed at once, since its cause may lie behind more jobs than there is room for.
                    frontier.extendleft(reversed(ranked[:failed]))
                    frontier += ranked[failed:]
        if not found:
            raise JobNotFound(self.id)
        shown = {id_of(key): job.id for key, job in found.items()}
        return [
            structs.replace(
                job,
                after=[shown.get(id, id) for id in job.after],
                caller=job.caller and shown.get(job.caller, job.caller),
            )
            for _, job in sorted(found.items())
        ]

    def _cancel(self) -> Op[bool]:
        """Cancel the job, and tell it to stop if it is running. Returns False if it had already finished."""
        return self._change("cancel")

    def _retry(self) -> Op[bool]:
        """Run a failed, cancelled or scheduled job now, with its retries restored.

        Any failed or cancelled jobs that it waits for are retried too. False if nothing was changed: the job is in
        another state, or it waits for a job that has been deleted.
        """
        return self._change("retry")

    def _delete(self) -> Op[bool]:
        """Remove the job, and tell it to stop if it is running. Returns False if it was already gone."""
        return self._change("delete")

    def _change(self, action: Action) -> Op[bool]:
        """Change the job in the store. `worker/dispatch/session.py` tells how a running job then comes to stop."""
        try:
            key = yield from self._key()
        except JobNotFound:
            return False
        return bool(
            (
                yield from retry_job(self.client, key)
                if action == "retry"
                else change_jobs(self.client, action, [key])
            )
        )

    info, ainfo = twins(_info)
    holdup, aholdup = twins(_holdup)
    workflow, aworkflow = twins(_workflow)
    result, aresult = twins(_result)
    signal, asignal = twins(_signal)
    logs, alogs = twins(_logs)
    stack, astack = twins(_stack)
    cancel, acancel = twins(_cancel)
    retry, aretry = twins(_retry)
    delete, adelete = twins(_delete)
