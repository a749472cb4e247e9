"""Submitting, finding and counting tasks."""

import time
from collections.abc import Callable
from typing import Any

from treadle.app import App
from treadle.client.client import Order, make_query
from treadle.client.info import describe_job
from treadle.client.job import Job
from treadle.engines.ops import Op
from treadle.engines.records import Record, split_line
from treadle.model import limits
from treadle.model.errors import DuplicateJob, JobNotFound
from treadle.model.jobs import JobInfo, Page
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer
from treadle.web.simple import shapes
from treadle.web.simple.key_count import KeyCount
from treadle.web.simple.shapes import TaskStatus


class Tasks:
    """`pool` describes the workers. `enqueued` and `cancelled` count what was done through this object."""

    def __init__(self, app: App, pool: Callable[[], Op[shapes.PoolStats]]) -> None:
        self.pool = pool
        self.enqueued = 0
        self.cancelled = 0
        self.started: float | None = None
        self._app = app
        self._client = app.client
        self._key_count = KeyCount(app.client)

    def submit(
        self,
        task: Enqueuer[..., Any],
        data: Any,
        priority: int | None,
        task_id: str | None,
        overwrite: bool,
        retries: int | None = None,
    ) -> Op[Job[Any]]:
        if task_id is not None:
            task = task.using(id=task_id, on_conflict="error")
        if priority is not None or retries is not None:
            task = task.using(priority=priority, retries=retries)
        try:
            job = yield _Enqueue(task.prepare(data))
        except DuplicateJob:
            if not overwrite:
                raise
            job = yield _Enqueue(task.using(on_conflict="replace").prepare(data))
            self.cancelled += 1
        self.enqueued += 1
        return job  # type: ignore[no-any-return]

    def record(self, task_id: str, *, with_body: bool = False) -> Op[Record | None]:
        try:
            key = yield from self._client.key_of(task_id)
        except JobNotFound:
            return None
        return next(iter((yield from self._client.engine.fetch([key], with_body))), None)

    def _info(self, record: Record) -> JobInfo:
        return describe_job(record, self._client.signature_of(record))

    def status(self, task_id: str) -> Op[shapes.Status | None]:
        record = yield from self.record(task_id)
        return shapes.status(self._info(record)) if record else None

    def detail(self, task_id: str) -> Op[shapes.Detail | None]:
        record = yield from self.record(task_id, with_body=True)
        return self.detail_of(record) if record else None

    def detail_of(self, record: Record) -> shapes.Detail:
        defined = self._app.registry.tasks.get(split_line(record.line)[1])
        _, _, options = self._client.signature_of(record).read(record.body)
        retries = (options or {}).get("retries", defined and defined.policy.retries)
        return shapes.detail(self._info(record), retries)

    def id_status(self, task_id: str) -> Op[shapes.IdStatus]:
        record = yield from self.record(task_id)
        if record is None:
            return {"exists": False, "available": True}
        status = shapes.status(self._info(record))
        return {
            "exists": True,
            "available": record.state.finished,
            "status": status["status"],
            "created_at": status["created_at"],
        }

    def cancel(self, task_id: str) -> Op[bool]:
        """False if it had finished. Raises JobNotFound."""
        changed = yield from self._client.change("cancel", [(yield from self._client.key_of(task_id))])
        self.cancelled += changed
        return bool(changed)

    def search(self, status: str | None, task_type: str | None, limit: int, offset: int) -> Op[shapes.Search]:
        states = (
            None if status is None else TaskStatus(limits.one_of("status", status, list(TaskStatus))).states
        )
        page = yield from self._client.page(
            make_query(states, task_type, None), offset, limit, with_args=False
        )
        return {"tasks": list(map(shapes.search_row, page)), **shapes.paged(page.total, limit, offset)}

    def listing(self, limit: int, offset: int, sort_by: str, sort_order: str) -> Op[shapes.Listing]:
        order: Order = "desc" if str(sort_order).lower() == "desc" else "asc"
        if sort_by == "status":
            page = yield from self._by_status(limit, offset, order)
        else:
            query = make_query(None, None, None, "priority" if sort_by == "priority" else "created", order)
            page = yield from self._client.page(query, offset, limit, with_args=False)
        rows = list(map(shapes.list_row, page))
        return {
            "tasks": rows,
            **shapes.paged(page.total, limit, offset),
            "sort_by": sort_by,
            "sort_order": sort_order,
        }

    def _by_status(self, limit: int, offset: int, order: Order) -> Op[Page[JobInfo]]:
        jobs, total = list[JobInfo](), 0
        offset, limit = limits.whole("offset", offset, 0), limits.whole("limit", limit, 0)
        for status in sorted(TaskStatus, reverse=order == "desc"):
            query = make_query(status.states, None, None, "created", order)
            page = yield from self._client.page(
                query, max(0, offset - total), limit - len(jobs), with_args=False
            )
            jobs, total = jobs + page.items, total + page.total
        return Page(jobs, total)

    def counts(self) -> Op[dict[TaskStatus, int]]:
        tallies, _ = yield from self._client.engine.tallies()
        counts = dict.fromkeys(TaskStatus, 0)
        for tally in tallies:
            counts[TaskStatus.of(tally.state)] += tally.jobs
        return counts

    def size(self) -> Op[int]:
        return (yield from self.counts())[TaskStatus.PENDING]

    def stats(self) -> Op[shapes.QueueStats]:
        counts, pool = (yield from self.counts()), (yield from self.pool())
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
            "workers": (yield from self.pool()),
            "queue_size": (yield from self.size()),
            "storage_size": (yield from self._key_count.read()),
            "uptime": 0.0 if started is None else time.monotonic() - started,
        }


class _Enqueue:
    """A step that stores a call through the writer, so that concurrent submissions share trips."""

    def __init__(self, call: Call[Any]) -> None:
        self.run, self.arun = call.enqueue, call.aenqueue
