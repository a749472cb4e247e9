"""Submits, finds and counts an app's jobs as decentral-service's tasks, for both the Service and its routes."""

import time
from collections.abc import Callable
from typing import Any

from treadle.app import App
from treadle.client.actions import change_jobs
from treadle.client.client import Order, make_query
from treadle.client.job import Job
from treadle.client.reads import read_job
from treadle.compat import shapes
from treadle.compat.key_count import KeyCount
from treadle.compat.shapes import TaskStatus
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import Detail, Record
from treadle.model import limits
from treadle.model.errors import DuplicateJob, JobNotFound
from treadle.model.jobs import JobInfo, Page
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer


class TaskAdapter:
    """The operations that the Service's queue and the HTTP routes share.

    `own_pool` describes a Service's workers. Without it, the statistics describe every worker on the store.
    `enqueued` and `cancelled` count only what was done through this object.
    """

    def __init__(self, app: App, own_pool: Callable[[], shapes.PoolStats] | None = None) -> None:
        self.enqueued = self.cancelled = 0
        self.started = None if own_pool else time.monotonic()
        self._own_pool = own_pool
        self._app = app
        self._client = app.client
        self._key_count = KeyCount(app.store)

    def submit(
        self,
        task: Enqueuer[..., Any],
        data: Any,
        priority: int | None,
        task_id: str | None,
        overwrite: bool,
        retries: int | None = None,
    ) -> Op[Job[Any]]:
        """Enqueue a task, and return its job.

        If an unfinished task has the id, the first try is refused. Only then is that task replaced, so that it can
        be counted as cancelled.
        """
        if task_id is not None:
            task = task.using(id=task_id, on_conflict="error")
        if priority is not None or retries is not None:
            task = task.using(priority=priority, retries=retries)
        try:
            job: Job[Any] = yield _Enqueue(task.prepare(data))
        except DuplicateJob:
            if not overwrite:
                raise
            job = yield _Enqueue(task.using(on_conflict="replace").prepare(data))
            self.cancelled += 1
        self.enqueued += 1
        return job

    def key_of(self, task_id: str) -> Op[int | None]:
        """Return the key of the job that has this id now, or None if there is no such job."""
        try:
            return (yield from self._client.key_of(task_id))
        except JobNotFound:
            return None

    def status(self, task_id: str) -> Op[shapes.Status | None]:
        if (key := (yield from self.key_of(task_id))) is not None:
            for _, job in (yield from self._client.read([key], with_args=False, with_results=True)):
                return shapes.status(job)
        return None

    def detail(self, task_id: str) -> Op[shapes.Detail | None]:
        key = yield from self.key_of(task_id)
        record = None if key is None else (yield from read_job(self._client.engine, key, Detail.FULL))
        yield from self._client.redactions.refresh()
        return None if record is None else detail_of(self._app, record)

    def id_status(self, task_id: str) -> Op[shapes.IdStatus]:
        if (task := (yield from self.status(task_id))) is None:
            return {"exists": False, "available": True}
        status, created_at = task["status"], task["created_at"]
        finished = status not in (TaskStatus.PENDING, TaskStatus.PROCESSING)
        return {"exists": True, "available": finished, "status": status, "created_at": created_at}

    def cancel(self, task_id: str) -> Op[bool | None]:
        """Cancel a task. Returns False if it had already finished, and None if it is unknown."""
        if (key := (yield from self.key_of(task_id))) is None:
            return None
        changed = yield from change_jobs(self._client, "cancel", [key])
        self.cancelled += changed
        return bool(changed)

    def search(self, status: str | None, task_type: str | None, limit: int, offset: int) -> Op[shapes.Search]:
        states = None
        if status is not None:
            states = TaskStatus(limits.one_of("status", status, list(TaskStatus))).states
        query = make_query(states, task_type, None)
        page = yield from self._client.page(query, offset, limit, with_args=False)
        return {"tasks": list(map(shapes.search_row, page)), **shapes.paged(page.total, limit, offset)}

    def listing(self, limit: int, offset: int, sort_by: str, sort_order: str) -> Op[shapes.Listing]:
        order: Order = "desc" if str(sort_order).lower() == "desc" else "asc"
        if sort_by == "status":
            page = yield from self._by_status(limit, offset, order)
        else:
            query = make_query(None, None, None, "priority" if sort_by == "priority" else "created", order)
            page = yield from self._client.page(query, offset, limit, with_args=False)
        rows, paging = list(map(shapes.list_row, page)), shapes.paged(page.total, limit, offset)
        return {"tasks": rows, **paging, "sort_by": sort_by, "sort_order": sort_order}

    def _by_status(self, limit: int, offset: int, order: Order) -> Op[Page[JobInfo]]:
        """Read a page in the alphabetical order of statuses. A store cannot sort that way, so each is read in turn."""
        jobs, total = list[JobInfo](), 0
        offset, limit = limits.whole("offset", offset, 0), limits.whole("limit", limit, 0)
        for status in sorted(TaskStatus, reverse=order == "desc"):
            query = make_query(status.states, None, None, "created", order)
            skip, room = max(0, offset - total), limit - len(jobs)
            page = yield from self._client.page(query, skip, room, with_args=False)
            jobs, total = jobs + page.items, total + page.total
        return Page(jobs, total)

    def _counts(self) -> Op[dict[TaskStatus, int]]:
        by_state = yield from self._client.counts()
        return {status: sum(by_state[state] for state in status.states) for status in TaskStatus}

    def size(self) -> Op[int]:
        return (yield from self._counts())[TaskStatus.PENDING]

    def pool_stats(self) -> Op[shapes.PoolStats]:
        if self._own_pool:
            return self._own_pool()
        slots = yield from self._client.total_concurrency()
        outcomes = [each.outcomes for each in (yield Blocking(self._app.stats.totals))]
        processed = sum(each.completed for each in outcomes)
        failed = sum(each.retried + each.failed for each in outcomes)
        workers = []
        for number, worker in enumerate((yield Blocking(self._app.workers))):
            current = next((job.id for job in worker.jobs), None)
            counts = worker.completed, worker.failed
            workers.append(shapes.worker_stats(number, worker.status.live, current, *counts, worker.uptime))
        return shapes.pool_stats(slots, slots, processed, failed, workers)

    def queue_stats(self) -> Op[shapes.QueueStats]:
        counts, pool = (yield from self._counts()), (yield from self.pool_stats())
        return {
            "queue_size": counts[TaskStatus.PENDING],
            "total_tasks": sum(counts.values()),
            "pending_tasks": counts[TaskStatus.PENDING],
            "processing_tasks": counts[TaskStatus.PROCESSING],
            "completed_tasks": counts[TaskStatus.COMPLETED],
            "failed_tasks": counts[TaskStatus.FAILED],
            "cancelled_tasks": counts[TaskStatus.CANCELLED],
            "total_enqueued": self.enqueued,
            "total_processed": pool["total_tasks_processed"],
            "total_failed": pool["total_tasks_failed"],
            "total_cancelled": self.cancelled,
        }

    def service_stats(self) -> Op[shapes.ServiceStats]:
        started = self.started
        return {
            "running": started is not None,
            "workers": (yield from self.pool_stats()),
            "queue_size": (yield from self.size()),
            "storage_size": (yield from self._key_count.read()),
            "uptime": 0.0 if started is None else time.monotonic() - started,
        }


def detail_of(app: App, record: Record) -> shapes.Detail:
    """Describe a job that was read in full. Its retry limit is its own if it has one, and otherwise its task's."""
    signature = app.client.signature_of(record)
    job, (_, _, options) = app.client.describe(record), signature.read(record.body)
    defined = app.registry.tasks.get(job.task)
    return shapes.detail(job, (options or {}).get("retries", defined and defined.policy.retries))


class _Enqueue:
    """The step of an operation that enqueues a prepared call, for a blocking or an asyncio caller."""

    def __init__(self, call: Call[Any]) -> None:
        self.run, self.arun = call.enqueue, call.aenqueue
