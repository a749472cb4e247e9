"""An app, over HTTP."""

from collections.abc import Iterable
from typing import Any, Self

from msgspec import structs

from treadle.client.client import Order, States, make_query
from treadle.engines.ops import Op, twins
from treadle.engines.records import Sort
from treadle.ingest.streams.stream import StreamInfo
from treadle.model import limits
from treadle.model.fleet import WorkerInfo
from treadle.model.jobs import JobInfo, Page, QueueInfo, State
from treadle.model.limits import Duration
from treadle.model.operations import FailureInfo, LaneInfo
from treadle.structures.pipe_settings import PipeSettings
from treadle.tasks.workflows import DEFAULT_QUEUE
from treadle.web.client.connection import Connection, escape
from treadle.web.client.failures import FAILURES, RemoteFailureGroup
from treadle.web.client.fleet import RemoteFleet
from treadle.web.client.jobs import UNSTATED, RemoteJob, change_all, job_made, jobs_made, new_job
from treadle.web.client.lanes import RemoteLane, RemoteLimits
from treadle.web.client.pipe import RemotePipe
from treadle.web.client.priority_queue import RemotePriorityQueue
from treadle.web.client.queue import RemoteQueue
from treadle.web.client.schedules import RemoteSchedules
from treadle.web.client.store import RemoteStore
from treadle.web.client.stream import RemoteStream
from treadle.web.client.tag import RemoteTag
from treadle.web.schemas import NewJob, NewJobs


class Client:
    """A client for an app's HTTP API, with the same method names as `App`.

    `url` includes any prefix that the API is mounted under. `token` defaults to the one in `url`, if that is the
    link that `treadle serve` prints, or else to $TREADLE_TOKEN.

    Errors are those of the Python API. A server that is down, or silent for `timeout`, raises StoreUnavailable.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8379", *, token: str | None = None, timeout: Duration = 10
    ) -> None:
        self._connection = Connection(url, token, timeout)
        self.fleet = RemoteFleet(self._connection)
        self.schedules = RemoteSchedules(self._connection)
        self.limits = RemoteLimits(self._connection)
        self.store = RemoteStore(self._connection)

    def close(self) -> None:
        """Close the connections that blocking calls have opened. They open again if the client is used again."""
        self._connection.close()

    async def aclose(self) -> None:
        """Close the connections of blocking calls, and those that this event loop has opened."""
        await self._connection.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _enqueue(self, task: str | NewJob, /, *args: Any, **kwargs: Any) -> Op[RemoteJob]:
        """Store a job on the server, and return a handle on it.

        Give a task's name and its arguments, or give a `NewJob`, which can also carry options.
        """
        return job_made(self._connection, "/api/v1/jobs", new_job(task, args, kwargs))

    def _enqueue_many(self, jobs: Iterable[NewJob]) -> Op[list[RemoteJob]]:
        """Store up to 10,000 jobs in one request, and return handles on them in the same order."""
        return jobs_made(self._connection, "/api/v1/bulk/enqueue", NewJobs(list(jobs)))

    def _job(self, job_id: str) -> Op[RemoteJob]:
        """Look up a job by its id, and return a handle on it. Raises JobNotFound if the server has no such job."""
        job = RemoteJob(self._connection, job_id, created=False)
        yield from job._workflow(1)  # This request is cheap, since it leaves out arguments and results.
        return job

    def _jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        limit: int = 100,
        offset: int = 0,
        sort: Sort = "created",
        order: Order = "desc",
        *,
        tag: str | int | None = None,
    ) -> Op[Page[JobInfo]]:
        """List one page of the jobs that match the filters. By default the newest come first."""
        checked = make_query(state, task, queue, tag=tag)
        if not (states := [each.value for each in checked.states]):
            return Page([], 0)
        query: dict[str, Any] = {"state": states, "task": task, "queue": queue, "tag": checked.tag}
        query |= {"limit": limit, "offset": offset, "sort": sort, "order": order}
        return (yield from self._connection.request(Page[JobInfo], "GET", "/api/v1/search", **query))

    def _retry_jobs(
        self,
        state: States = State.FAILED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Run the matching jobs again, by default the failed ones. Returns how many were retried."""
        return change_all(self._connection, "retry", state, task, queue, tag)

    def _cancel_jobs(
        self,
        state: States = UNSTATED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Cancel the jobs that match the filters, and return how many were cancelled. Give `state` or `tag`."""
        return change_all(self._connection, "cancel", state, task, queue, tag)

    def _delete_jobs(
        self,
        state: States = UNSTATED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Delete the jobs that match the filters, and return how many were deleted. Give `state` or `tag`."""
        return change_all(self._connection, "delete", state, task, queue, tag)

    def tag(self, name: str | int) -> RemoteTag:
        """Return a handle on the jobs that have a tag, to count, await or cancel them. This makes no request."""
        return RemoteTag(self._connection, limits.label("A tag", name))

    def queue(self, name: str = DEFAULT_QUEUE) -> RemoteQueue:
        """Return a handle on a queue, to count, pause or purge its jobs. This makes no request."""
        return RemoteQueue(self._connection, name)

    def _queues(self) -> Op[list[QueueInfo]]:
        """List the queues that have jobs or are paused, with their sizes."""
        return self._connection.request(list[QueueInfo], "GET", "/api/v1/queues")

    def lane(self, name: str | int) -> RemoteLane:
        """Return a handle on a lane, to pause it or to read its backlog. This makes no request."""
        return RemoteLane(self._connection, limits.label("lane", name))

    def _lanes(
        self, limit: int = 100, *, queue: str | None = None, task: str | None = None
    ) -> Op[list[LaneInfo]]:
        """List the lanes with the most pending jobs, and then any others that are paused."""
        return self._connection.request(
            list[LaneInfo], "GET", "/api/v1/lanes", limit=limit, queue=queue, task=task
        )

    def _failures(self, task: str | None = None, limit: int = 100) -> Op[list[RemoteFailureGroup]]:
        """List the failed jobs grouped by their cause, the largest group first."""
        found = yield from self._connection.request(
            list[FailureInfo], "GET", FAILURES, task=task, limit=limit
        )
        return [RemoteFailureGroup.of(each, self._connection) for each in found]

    def _failure(self, id: str) -> Op[RemoteFailureGroup]:
        """Look up a group of failed jobs by its id. Raises FailureGroupNotFound."""
        found = yield from self._connection.request(FailureInfo, "GET", f"{FAILURES}/{escape(id)}")
        return RemoteFailureGroup.of(found, self._connection)

    def stream_named(self, name: str) -> RemoteStream:
        """Return a handle on a stream that the server's app declares. This makes no request."""
        return RemoteStream(self._connection, name)

    def _streams(self) -> Op[list[StreamInfo]]:
        """List the streams that the server's app declares, with their states."""
        return self._connection.request(list[StreamInfo], "GET", "/api/v1/streams")

    def priority_queue(self, name: str) -> RemotePriorityQueue:
        """Return a handle on a priority queue. This makes no request."""
        return RemotePriorityQueue(self._connection, name)

    def _priority_queues(self) -> Op[list[str]]:
        """List the names of the priority queues that are not empty."""
        return self._connection.request(list[str], "GET", "/api/v1/priority-queues")

    def _workers(self) -> Op[list[WorkerInfo]]:
        """List the workers on the server's store, as each of them last reported."""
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
        """Return a handle on a pipe. This makes no request.

        A setting that is left out is taken from the stored pipe of that name, or else has its default.
        """
        listed = states if states is None or isinstance(states, str) else list(states)
        affixes = {"prefix": prefix or None, "postfix": postfix or None}
        return RemotePipe(self._connection, name, {"states": listed, "collector": collector, **affixes})

    def _pipes(self) -> Op[list[RemotePipe]]:
        """Return a handle on each pipe that has been added to."""
        stored = yield from self._connection.request(list[PipeSettings], "GET", "/api/v1/pipes")
        return [self.pipe(**structs.asdict(each)) for each in stored]

    enqueue, aenqueue = twins(_enqueue)
    enqueue_many, aenqueue_many = twins(_enqueue_many)
    job, ajob = twins(_job)
    jobs, ajobs = twins(_jobs)
    retry_jobs, aretry_jobs = twins(_retry_jobs)
    cancel_jobs, acancel_jobs = twins(_cancel_jobs)
    delete_jobs, adelete_jobs = twins(_delete_jobs)
    lanes, alanes = twins(_lanes)
    failures, afailures = twins(_failures)
    failure, afailure = twins(_failure)
    queues, aqueues = twins(_queues)
    streams, astreams = twins(_streams)
    workers, aworkers = twins(_workers)
    priority_queues, apriority_queues = twins(_priority_queues)
    pipes, apipes = twins(_pipes)
