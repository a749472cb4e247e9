"""A client for the HTTP API. Each method has an `a` twin for asyncio. Values travel as JSON."""

import json
import math
import os
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from treadle.client.client import Order, States
from treadle.engines.ops import Op, twins
from treadle.engines.records import Sort
from treadle.model import errors, limits
from treadle.model.jobs import JobInfo, Page, QueueInfo, State
from treadle.model.limits import Duration
from treadle.structures.priority_queue import DEFAULT_PRIORITY
from treadle.web.schemas import (
    ERROR_HEADER,
    KEY_NOT_FOUND,
    MAX_WAIT,
    Changed,
    Enqueued,
    Error,
    NewJob,
    NewJobs,
    Pop,
    Push,
    Result,
)

__all__ = ["Client", "Enqueued", "NewJob"]

T = TypeVar("T")

_RAISED_AS_THEMSELVES = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.TreadleError)
}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class Client:
    """`url` includes any prefix that the API is mounted under. `token` defaults to $TREADLE_TOKEN.

    Errors are those of the Python API. A server that is down or silent for `timeout` raises StoreUnavailable.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8379", *, token: str | None = None, timeout: Duration = 10
    ) -> None:
        if not isinstance(url, str) or not url.startswith(("http://", "https://")):
            raise errors.InvalidOption("The URL must begin with http:// or https://.")
        token = token or os.environ.get("TREADLE_TOKEN")
        self._url = httpx2.URL(url)
        self._timeout = limits.seconds("timeout", timeout, positive=True)
        self._headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )

    @cached_property
    def _blocking(self) -> httpx2.Client:
        return httpx2.Client(base_url=self._url, headers=self._headers)

    @cached_property
    def _async(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(base_url=self._url, headers=self._headers)

    def close(self) -> None:
        if connections := vars(self).pop("_blocking", None):
            connections.close()

    async def aclose(self) -> None:
        self.close()
        if connections := vars(self).pop("_async", None):
            await connections.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _request(
        self, kind: type[T], method: str, path: str, body: object = None, wait: float = 0, **query: Any
    ) -> Op[T]:
        options = {
            "content": None if body is None else _encode(body),
            "params": {name: value for name, value in query.items() if value is not None},
            "timeout": self._timeout + wait,
        }
        try:
            response: httpx2.Response = yield _Send(self, method, path, options)
        except httpx2.TransportError as error:
            harmless = method == "GET" or isinstance(error, _NEVER_SENT)
            raise (errors.StoreUnavailable if harmless else errors.OutcomeUnknown)(
                f"The server at {self._url.netloc.decode()} did not answer: {error or type(error).__name__}"
            ) from error
        if not response.is_success:
            raise _error_in(response)
        try:
            return msgspec.convert(response.json(), kind)
        except ValueError as error:
            raise errors.RequestRefused(
                f"The answer is not Treadle's: {error}", response.status_code
            ) from None

    def _enqueue(self, task: str | NewJob, /, *args: Any, **kwargs: Any) -> Op[Enqueued]:
        """Enqueue a task by name, or a `NewJob`, which can also carry options."""
        if isinstance(task, NewJob) and (args or kwargs):
            raise errors.InvalidArguments("A NewJob carries its own arguments.")
        job = task if isinstance(task, NewJob) else NewJob(task, list(args), kwargs)
        return self._request(Enqueued, "POST", "/api/v1/jobs", job)

    def _enqueue_many(self, jobs: Iterable[NewJob]) -> Op[list[Enqueued]]:
        """Up to 10,000 jobs in one request."""
        return self._request(list[Enqueued], "POST", "/api/v1/bulk/enqueue", NewJobs(list(jobs)))

    def _result(self, job_id: str, timeout: Duration | None = None) -> Op[Any]:
        """Wait for the job's value. Raises JobFailed, JobCancelled, or TimeoutError after `timeout`."""
        patience = math.inf if timeout is None else limits.seconds("timeout", timeout)
        deadline, path = time.monotonic() + patience, f"/api/v1/jobs/{_escape(job_id)}/result"
        while True:
            wait = round(min(max(0, deadline - time.monotonic()), MAX_WAIT / 2), 3)
            job = yield from self._request(Result, "GET", path, wait=wait, timeout=wait)
            if job.state is State.COMPLETED:
                return job.result
            if job.state is State.FAILED:
                raise errors.JobFailed(f"Job {job_id} failed: {job.error}", job.traceback or "")
            if job.state is State.CANCELLED:
                raise errors.JobCancelled(f"Job {job_id} was cancelled.")
            if time.monotonic() >= deadline:
                raise errors.ResultTimeout(f"Job {job_id} is still {job.state} after {patience:g} s.")

    def _job(self, job_id: str) -> Op[JobInfo]:
        return self._request(JobInfo, "GET", f"/api/v1/jobs/{_escape(job_id)}")

    def _workflow(self, job_id: str, limit: int = 200) -> Op[list[JobInfo]]:
        return self._request(list[JobInfo], "GET", f"/api/v1/jobs/{_escape(job_id)}/workflow", limit=limit)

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
        return self._request(Page[JobInfo], "GET", "/api/v1/search", state=states, order=order, **query)

    def _change(self, method: str, path: str) -> Op[bool]:
        return bool((yield from self._request(Changed, method, path)).changed)

    def _cancel(self, job_id: str) -> Op[bool]:
        return self._change("POST", f"/api/v1/jobs/{_escape(job_id)}/cancel")

    def _retry(self, job_id: str) -> Op[bool]:
        return self._change("POST", f"/api/v1/jobs/{_escape(job_id)}/retry")

    def _delete(self, job_id: str) -> Op[bool]:
        return self._change("DELETE", f"/api/v1/jobs/{_escape(job_id)}")

    def _queues(self) -> Op[list[QueueInfo]]:
        return self._request(list[QueueInfo], "GET", "/api/v1/queues")

    def _pause(self, queue: str) -> Op[QueueInfo]:
        return self._request(QueueInfo, "POST", f"/api/v1/queues/{_escape(queue)}/pause")

    def _resume(self, queue: str) -> Op[QueueInfo]:
        return self._request(QueueInfo, "POST", f"/api/v1/queues/{_escape(queue)}/resume")

    def _purge(self, queue: str) -> Op[int]:
        return (yield from self._request(Changed, "POST", f"/api/v1/queues/{_escape(queue)}/purge")).changed

    def _get_value(self, key: str, default: Any = None) -> Op[Any]:
        """Only a missing key gives `default`; a server that is down raises."""
        try:
            return (yield from self._request(dict[str, Any], "GET", f"/storage/{_escape(key)}"))["value"]
        except errors.RequestRefused as error:
            if str(error) != KEY_NOT_FOUND:
                raise
            return default

    def _set_value(self, key: str, value: Any, ttl: Duration | None = None) -> Op[None]:
        body = {"value": value, "ttl": None if ttl is None else limits.seconds("ttl", ttl, positive=True)}
        yield from self._request(dict, "PUT", f"/storage/{_escape(key)}", body)

    def _delete_value(self, key: str) -> Op[bool]:
        return bool((yield from self._request(dict, "DELETE", f"/storage/{_escape(key)}"))["success"])

    def _keys(self, pattern: str = "*") -> Op[list[str]]:
        return list((yield from self._request(dict, "GET", "/storage/keys", pattern=pattern))["keys"])

    def _push(self, queue: str, item: str, priority: int = DEFAULT_PRIORITY) -> Op[bool]:
        """Add an item to a priority queue. False if it was already there."""
        path = f"/api/v1/priority-queues/{_escape(queue)}/push"
        return bool((yield from self._request(Changed, "POST", path, Push([item], priority))).changed)

    def _pop(self, queue: str, count: int = 1, order: Order = "desc") -> Op[list[str]]:
        return self._request(
            list[str], "POST", f"/api/v1/priority-queues/{_escape(queue)}/pop", Pop(count, order)
        )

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


class _Send(msgspec.Struct):
    client: Client
    method: str
    path: str
    options: dict[str, Any]

    def run(self) -> httpx2.Response:
        return self.client._blocking.request(self.method, self.path, **self.options)

    async def arun(self) -> httpx2.Response:
        return await self.client._async.request(self.method, self.path, **self.options)


def _escape(name: str) -> str:
    """The first character is always escaped, so that no name reads as `..` or as a route."""
    first = limits.name("A name or id", name)[0]
    return "".join(f"%{byte:02X}" for byte in first.encode()) + quote(name[1:], safe="")


def _encode(body: object) -> str:
    try:
        return json.dumps(msgspec.to_builtins(body), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.UnstorableValue(f"The value cannot be sent as JSON: {error}") from None


def _error_in(response: httpx2.Response) -> errors.TreadleError:
    try:
        refusal = msgspec.convert(response.json(), Error)
    except ValueError:
        return errors.RequestRefused(
            f"The server answered {response.status_code} {response.reason_phrase}.", response.status_code
        )
    if kind := _RAISED_AS_THEMSELVES.get(response.headers.get(ERROR_HEADER, "")):
        return kind(refusal.job_id or refusal.error)
    return errors.RequestRefused(refusal.error, response.status_code)
