"""Jobs, queues and shared state over HTTP."""

import math
import time
from collections.abc import Iterable
from typing import Any, Self

from msgspec import structs

from treadle.client.client import Order, States
from treadle.engines.ops import Op, twins
from treadle.engines.records import Sort
from treadle.model import errors, limits
from treadle.model.fleet import WorkerInfo
from treadle.model.jobs import JobInfo, Page, QueueInfo, State
from treadle.model.limits import Duration
from treadle.structures.pipe_settings import PipeSettings
from treadle.structures.priority_queue import DEFAULT_PRIORITY
from treadle.web.client.connection import Connection, escape
from treadle.web.client.fleet import RemoteFleet
from treadle.web.client.pipe import RemotePipe
from treadle.web.schemas import KEY_NOT_FOUND, MAX_WAIT, Enqueued, NewJob, NewJobs, Pop, Push, Result


class Client:
    """`url` includes any prefix that the API is mounted under. `token` defaults to $TREADLE_TOKEN.

    Errors are those of the Python API. A server that is down or silent for `timeout` raises StoreUnavailable.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8379", *, token: str | None = None, timeout: Duration = 10
    ) -> None:
        self._connection = Connection(url, token, timeout)
        self.fleet = RemoteFleet(self._connection)

    def close(self) -> None:
        self._connection.close()

    async def aclose(self) -> None:
        await self._connection.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _enqueue(self, task: str | NewJob, /, *args: Any, **kwargs: Any) -> Op[Enqueued]:
        """Enqueue a task by name, or a `NewJob`, which can also carry options."""
        if isinstance(task, NewJob) and (args or kwargs):
            raise errors.InvalidArguments("A NewJob carries its own arguments.")
        job = task if isinstance(task, NewJob) else NewJob(task, list(args), kwargs)
        return self._connection.request(Enqueued, "POST", "/api/v1/jobs", job)

    def _enqueue_many(self, jobs: Iterable[NewJob]) -> Op[list[Enqueued]]:
        """Up to 10,000 jobs in one request."""
        return self._connection.request(list[Enqueued], "POST", "/api/v1/bulk/enqueue", NewJobs(list(jobs)))

    def _result(self, job_id: str, timeout: Duration | None = None) -> Op[Any]:
        """Wait for the job's value. Raises JobFailed, JobCancelled, or TimeoutError after `timeout`."""
        patience = math.inf if timeout is None else limits.seconds("timeout", timeout)
        deadline, path = time.monotonic() + patience, f"/api/v1/jobs/{escape(job_id)}/result"
        while True:
            wait = round(min(max(0, deadline - time.monotonic()), MAX_WAIT / 2), 3)
            job = yield from self._connection.request(Result, "GET", path, wait=wait, timeout=wait)
            if job.state is State.COMPLETED:
                return job.result
            if job.state is State.FAILED:
                raise errors.JobFailed(f"Job {job_id} failed: {job.error}", job.traceback or "")
            if job.state is State.CANCELLED:
                raise errors.JobCancelled(f"Job {job_id} was cancelled.")
            if time.monotonic() >= deadline:
                raise errors.ResultTimeout(f"Job {job_id} is still {job.state} after {patience:g} s.")

    def _job(self, job_id: str) -> Op[JobInfo]:
        return self._connection.request(JobInfo, "GET", f"/api/v1/jobs/{escape(job_id)}")

    def _workflow(self, job_id: str, limit: int = 200) -> Op[list[JobInfo]]:
        return self._connection.request(
            list[JobInfo], "GET", f"/api/v1/jobs/{escape(job_id)}/workflow", limit=limit
        )

    def _jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        limit: int = 100,
        offset: int = 0,
        sort: Sort = "created",
        order: Order = "desc",
    ) -> Op[Page[JobInfo]]:
        states = state if state is None or isinstance(state, str) else list(state)
        query: dict[str, Any] = {"task": task, "queue": queue, "limit": limit, "offset": offset, "sort": sort}
        return self._connection.request(
            Page[JobInfo], "GET", "/api/v1/search", state=states, order=order, **query
        )

    def _cancel(self, job_id: str) -> Op[bool]:
        return self._connection.any_changed("POST", f"/api/v1/jobs/{escape(job_id)}/cancel")

    def _retry(self, job_id: str) -> Op[bool]:
        return self._connection.any_changed("POST", f"/api/v1/jobs/{escape(job_id)}/retry")

    def _delete(self, job_id: str) -> Op[bool]:
        return self._connection.any_changed("DELETE", f"/api/v1/jobs/{escape(job_id)}")

    def _queues(self) -> Op[list[QueueInfo]]:
        return self._connection.request(list[QueueInfo], "GET", "/api/v1/queues")

    def _pause(self, queue: str) -> Op[QueueInfo]:
        return self._connection.request(QueueInfo, "POST", f"/api/v1/queues/{escape(queue)}/pause")

    def _resume(self, queue: str) -> Op[QueueInfo]:
        return self._connection.request(QueueInfo, "POST", f"/api/v1/queues/{escape(queue)}/resume")

    def _purge(self, queue: str) -> Op[int]:
        return self._connection.changed("POST", f"/api/v1/queues/{escape(queue)}/purge")

    def _get_value(self, key: str, default: Any = None) -> Op[Any]:
        """Only a missing key gives `default`; a server that is down raises."""
        try:
            return (yield from self._connection.request(dict[str, Any], "GET", f"/storage/{escape(key)}"))[
                "value"
            ]
        except errors.RequestRefused as error:
            if str(error) != KEY_NOT_FOUND:
                raise
            return default

    def _set_value(self, key: str, value: Any, ttl: Duration | None = None) -> Op[None]:
        body = {"value": value, "ttl": None if ttl is None else limits.seconds("ttl", ttl, positive=True)}
        yield from self._connection.request(dict, "PUT", f"/storage/{escape(key)}", body)

    def _delete_value(self, key: str) -> Op[bool]:
        return bool(
            (yield from self._connection.request(dict, "DELETE", f"/storage/{escape(key)}"))["success"]
        )

    def _keys(self, pattern: str = "*") -> Op[list[str]]:
        return list(
            (yield from self._connection.request(dict, "GET", "/storage/keys", pattern=pattern))["keys"]
        )

    def _push(self, queue: str, item: str, priority: int = DEFAULT_PRIORITY) -> Op[bool]:
        """Add an item to a priority queue. False if it was already there."""
        path = f"/api/v1/priority-queues/{escape(queue)}/push"
        return self._connection.any_changed("POST", path, Push([item], priority))

    def _pop(self, queue: str, count: int = 1, order: Order = "desc") -> Op[list[str]]:
        return self._connection.request(
            list[str], "POST", f"/api/v1/priority-queues/{escape(queue)}/pop", Pop(count, order)
        )

    def _workers(self) -> Op[list[WorkerInfo]]:
        return self._connection.request(list[WorkerInfo], "GET", "/api/v1/fleet")

    def pipe(
        self,
        name: str,
        *,
        states: Iterable[str] | None = None,
        prefix: str | None = None,
        postfix: str | None = None,
        collector: str | None = None,
    ) -> RemotePipe:
        """What is left out is taken from the stored pipe of that name, or else is the default."""
        listed = states if states is None or isinstance(states, str) else list(states)
        settings = {
            "states": listed,
            "prefix": prefix or None,
            "postfix": postfix or None,
            "collector": collector,
        }
        return RemotePipe(self._connection, name, settings)

    def _pipes(self) -> Op[list[RemotePipe]]:
        stored = yield from self._connection.request(list[PipeSettings], "GET", "/api/v1/pipes")
        return [self.pipe(**structs.asdict(each)) for each in stored]

    workers, aworkers = twins(_workers)
    pipes, apipes = twins(_pipes)
    enqueue, aenqueue = twins(_enqueue)
    enqueue_many, aenqueue_many = twins(_enqueue_many)
    result, aresult = twins(_result)
    job, ajob = twins(_job)
    workflow, aworkflow = twins(_workflow)
    jobs, ajobs = twins(_jobs)
    cancel, acancel = twins(_cancel)
    retry, aretry = twins(_retry)
    delete, adelete = twins(_delete)
    queues, aqueues = twins(_queues)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    purge, apurge = twins(_purge)
    get_value, aget_value = twins(_get_value)
    set_value, aset_value = twins(_set_value)
    delete_value, adelete_value = twins(_delete_value)
    keys, akeys = twins(_keys)
    push, apush = twins(_push)
    pop, apop = twins(_pop)
