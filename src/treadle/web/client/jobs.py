"""A job, over HTTP."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import UNSET

from treadle.client.client import States, make_query
from treadle.engines.ops import Op, Sleep, twins
from treadle.engines.records import Action
from treadle.model import errors, limits
from treadle.model.fleet import LogLine
from treadle.model.jobs import JobInfo, State
from treadle.model.limits import Duration
from treadle.model.operations import Holdup
from treadle.web.client.connection import Connection, escape
from treadle.web.client.output import RemoteOutput
from treadle.web.schemas import MAX_WAIT, Enqueued, NewJob, Result, Selection, Signal, Stack

T = TypeVar("T")

_RETRY_AFTER = 0.25
# An early answer shows that the server is there, so that a later outage is worth waiting for.
_FIRST_WAIT = 0.5

UNSTATED = tuple(State)
"""The default of `state` in a bulk change. It is not sent, so the server refuses a change that has no tag either."""


class RemoteJob:
    """A handle on a job over HTTP, with the methods of `Job`.

    Unlike a `Job`, it refers to its job by id. If a custom id is given to a new job, the handle follows that job.

    `id` is the job's id. `created` is true if the enqueue that returned the handle stored the job, and false if the
    job already existed.
    """

    def __init__(self, connection: Connection, id: str, created: bool) -> None:
        self.id, self.created = id, created
        self._connection = connection

    def __repr__(self) -> str:
        return f"<RemoteJob {self.id}>"

    def whereabouts(self) -> tuple[Connection, str]:
        """Tell `as_completed` whom to ask about the job, and by what name. It is internal."""
        return self._connection, self.id

    @property
    def _path(self) -> str:
        return f"/api/v1/jobs/{escape(self.id)}"

    def _result(self, timeout: Duration | None = None) -> Op[Any]:
        """Wait for the job's value. Raises JobFailed, JobCancelled, or TimeoutError after `timeout`."""
        patience, path = limits.timeout(timeout), f"{self._path}/result"
        job = yield from long_poll(self._connection, Result, path, patience, lambda job: job.state.finished)
        if job.state is State.COMPLETED:
            return job.result
        if job.state is State.FAILED:
            raise errors.JobFailed(f"Job {self.id} failed: {job.error}", job.traceback or "")
        if job.state is State.CANCELLED:
            raise errors.JobCancelled(f"Job {self.id} was cancelled.")
        raise errors.ResultTimeout(f"Job {self.id} is still {job.state} after {patience:g} s.")

    def _signal(self, name: str, value: object = None) -> Op[bool]:
        """Send the job a value, which is kept until the job asks for it with `wait_for`.

        Returns False if the job has already finished or is gone, and then sends nothing.
        """
        return self._change_if_found(
            "POST", f"{self._path}/signal", Signal(limits.name("A signal's name", name), value)
        )

    def output(self, after: int = 0, timeout: Duration | None = None) -> RemoteOutput:
        """Iterate over the chunks that the job emits, in order, until the job ends. The first `after` are skipped.

        Raises ResultTimeout if the job is silent for `timeout`, and JobNotFound if it is deleted.
        """
        return RemoteOutput(self._connection, self.id, f"{self._path}/output", after, timeout)

    def aoutput(self, after: int = 0, timeout: Duration | None = None) -> RemoteOutput:
        """The asyncio form of `output`, for `async for`."""
        return self.output(after, timeout)

    def _info(self) -> Op[JobInfo]:
        """Fetch a snapshot of the job, with its state, arguments, result and attempts."""
        return self._connection.request(JobInfo, "GET", self._path)

    def _logs(self) -> Op[list[LogLine]]:
        """Fetch the lines that the job's attempts logged, oldest first."""
        return self._connection.request(list[LogLine], "GET", f"{self._path}/logs")

    def _holdup(self) -> Op[Holdup | None]:
        """Ask what keeps the job from running. It is None if the job is running or has finished."""
        kind: Any = Holdup | None
        return self._connection.request(kind, "GET", f"{self._path}/holdup")

    def _stack(self) -> Op[str]:
        """Fetch the stack of the running job, as text. Raises JobNotRunning or WorkerUnresponsive."""
        return (yield from self._connection.request(Stack, "GET", f"{self._path}/stack")).stack

    def _workflow(self, limit: int = 200) -> Op[list[JobInfo]]:
        """Fetch up to `limit` of the jobs in this job's workflow, oldest first and without their arguments."""
        return self._connection.request(list[JobInfo], "GET", f"{self._path}/workflow", limit=limit)

    def _cancel(self) -> Op[bool]:
        """Cancel the job, even if it is running. Returns False if it had already finished."""
        return self._connection.any_changed("POST", f"{self._path}/cancel")

    def _retry(self) -> Op[bool]:
        """Run a failed, cancelled or scheduled job now. Returns False if nothing was changed."""
        return self._connection.any_changed("POST", f"{self._path}/retry")

    def _delete(self) -> Op[bool]:
        """Delete the job, even if it is running. Returns False if there was no such job."""
        return self._change_if_found("DELETE", self._path)

    def _change_if_found(self, method: str, path: str, body: object = None) -> Op[bool]:
        try:
            return (yield from self._connection.any_changed(method, path, body))
        except errors.JobNotFound:
            return False

    result, aresult = twins(_result)
    signal, asignal = twins(_signal)
    info, ainfo = twins(_info)
    logs, alogs = twins(_logs)
    holdup, aholdup = twins(_holdup)
    stack, astack = twins(_stack)
    workflow, aworkflow = twins(_workflow)
    cancel, acancel = twins(_cancel)
    retry, aretry = twins(_retry)
    delete, adelete = twins(_delete)


def long_poll(
    connection: Connection, kind: type[T], path: str, patience: float, is_final: Callable[[T], bool]
) -> Op[T]:
    """Ask a route that waits, until its answer is final or `patience` has passed, and return the last answer.

    Once the server has answered, an outage is an error only if it outlasts the patience.
    """
    deadline, has_answered = time.monotonic() + patience, False
    while True:
        longest = MAX_WAIT / 2 if has_answered else _FIRST_WAIT
        wait = round(min(max(0, deadline - time.monotonic()), longest), 3)
        try:
            answer = yield from connection.request(kind, "GET", path, wait=wait, timeout=wait)
        except errors.StoreUnavailable:
            if not has_answered or (left := deadline - time.monotonic()) <= 0:
                raise
            yield Sleep(min(_RETRY_AFTER, left))
            continue
        if is_final(answer) or time.monotonic() >= deadline:
            return answer
        has_answered = True


def new_job(task: str | NewJob, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewJob:
    """Return the job that a caller means by a task's name and its arguments, or by a `NewJob`."""
    if not isinstance(task, NewJob):
        return NewJob(task, list(args), kwargs)
    if args or kwargs:
        raise errors.InvalidArguments("A NewJob carries its own arguments.")
    return task


def job_made(connection: Connection, path: str, body: object = None) -> Op[RemoteJob]:
    """Post a request that enqueues one job, and return a handle on that job."""
    job = yield from connection.request(Enqueued, "POST", path, body)
    return RemoteJob(connection, job.id, job.created)


def jobs_made(connection: Connection, path: str, body: object, **query: Any) -> Op[list[RemoteJob]]:
    """Post a request that enqueues several jobs, and return handles on them."""
    jobs = yield from connection.request(list[Enqueued], "POST", path, body, **query)
    return [RemoteJob(connection, job.id, job.created) for job in jobs]


def change_all(
    connection: Connection,
    action: Action,
    state: States,
    task: str | None,
    queue: str | None,
    tag: str | int | None = None,
) -> Op[int]:
    query = make_query(state, task, queue, tag=tag)
    if not query.states:
        return 0
    selection = Selection(UNSET if state is UNSTATED else list(query.states), task, queue, query.tag)
    return (yield from connection.changed("POST", f"/api/v1/bulk/{action}", selection))
