"""The Service's queue."""

import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from msgspec import structs

from treadle.app import App
from treadle.client.client import make_query
from treadle.client.ids import id_of
from treadle.client.info import describe_job
from treadle.codec.values import PLAIN
from treadle.engines.ops import run
from treadle.engines.records import Placement
from treadle.model import limits
from treadle.model.errors import JobNotFound
from treadle.model.jobs import FINISHED, UNSTARTED
from treadle.model.limits import Duration
from treadle.service.callbacks import Callbacks
from treadle.service.loans import Loan
from treadle.service.pool import WorkerPool
from treadle.service.task import Callback, Task
from treadle.tasks.context import CurrentJob
from treadle.web.catalog import Catalog
from treadle.web.simple import shapes
from treadle.web.simple.tasks import Tasks

_FIELDS = ("id", "type", "data", "callback", "priority", "max_retries", "overwrite")
_CLEANED_AT_ONCE = 100
_NO_KEYWORDS: dict[str, Any] = {}


@lru_cache(1024)
def _placed(placement: Placement, priority: int) -> Placement:
    return structs.replace(placement, priority=priority)


class TaskQueue:
    """Until the pool runs, a type need not have a handler yet."""

    def __init__(self, app: App, tasks: Tasks, callbacks: Callbacks, pool: WorkerPool) -> None:
        self._app = app
        self._tasks = tasks
        self._callbacks = callbacks
        self._pool = pool
        self._catalog = Catalog(app)
        self._loans: dict[str, tuple[Loan, CurrentJob]] = {}

    def submit_task(
        self,
        task_type: str,
        data: Any,
        callback: Callback | None = None,
        priority: int | None = None,
        task_id: str | None = None,
        overwrite: bool = True,
        *,
        max_retries: int | None = None,
    ) -> str:
        """Returns the id. If an unfinished task has `task_id`, it is replaced, or else DuplicateJob is raised.

        `callback(task)` is called once it has completed or failed for good.
        """
        if callback is not None and not callable(callback):
            raise limits.refuse("callback", "a function (give a priority as priority=)", callback)
        task = self._pool.handled.get(task_type) if type(task_type) is str else None
        if task and task_id is None and max_retries is None:
            # The usual case, with none of the general way's set-up.
            placement = (
                task.placement if priority is None else _placed(task.placement, limits.priority(priority))
            )
            key = self._app.client.writer.write(placement, PLAIN.encode_call((data,), _NO_KEYWORDS, None)).key
            self._tasks.enqueued += 1
        else:
            named = self._catalog.task if self._pool.running else self._app.task_named
            key = run(
                self._tasks.submit(named(task_type), data, priority, task_id, overwrite, max_retries)
            ).key
        if callback is not None:
            self._callbacks.add(key, callback)
        return id_of(key, task_id)

    def enqueue(self, task: Mapping[str, Any]) -> str:
        """`submit_task`, from a dict of id, type, data, callback, priority, max_retries and overwrite."""
        if not isinstance(task, Mapping):
            raise limits.refuse("A task", "a dict", task)
        for field in task:
            limits.one_of("A task's field", field, _FIELDS)
        options = dict(task)
        return self.submit_task(
            options.pop("type", "default"),
            options.pop("data", None),
            task_id=options.pop("id", None),
            **options,
        )

    def dequeue(self, timeout: Duration | None = None) -> Task | None:
        """Take the next task, to end it with `complete_task` or `fail_task`. None if `timeout` passes first."""
        loan = Loan(self._app)
        job = loan.take(self._catalog.names, timeout)
        if job is None:
            return None
        if earlier := self._loans.get(job.id):  # it was overwritten while it was out
            earlier[0].give_back()
        self._loans[job.id] = loan, job
        return self._callbacks.task(job.key)

    def complete_task(self, task_id: str, result: Any = None) -> bool:
        """False unless the task was taken by `dequeue`, and has not been cancelled since."""
        PLAIN.encode(result)  # refused now, while the caller can still do something about it
        return self._end_loan(task_id, lambda loan: loan.complete(result))

    def fail_task(self, task_id: str, error: str) -> bool:
        """As `complete_task`. The task is retried if it has retries left."""
        return self._end_loan(task_id, lambda loan: loan.fail(error))

    def _end_loan(self, task_id: str, end: Callable[[Loan], None]) -> bool:
        loan, job = self._loans.pop(task_id, (None, None))
        if loan is None or job is None:
            return False
        record = run(self._tasks.record(task_id))
        end(loan)
        self._callbacks.hint(job.key)
        return record is not None and record.key == job.key and not record.state.finished

    def return_loans(self) -> None:
        """Put back every task that `dequeue` took and nobody has ended."""
        while self._loans:
            self._loans.popitem()[1][0].give_back()

    def cancel_task(self, task_id: str) -> bool:
        """False if it is unknown or has finished. A running handler's result is dropped."""
        try:
            return run(self._tasks.cancel(task_id))
        except JobNotFound:
            return False

    def clear(self) -> int:
        """Cancel every task that has not started. Returns how many."""
        cancelled = self._app.cancel_jobs(UNSTARTED)
        self._tasks.cancelled += cancelled
        return cancelled

    def cleanup_old_tasks(self, max_age_seconds: Duration = 3600) -> int:
        """Delete the tasks that finished longer ago than this. Returns how many."""
        client, cutoff = self._app.client, time.time() - limits.seconds("max_age_seconds", max_age_seconds)
        keys, _ = run(client.engine.select(make_query(FINISHED, None, None), 0, limits.MAX_PRIORITY))
        old = [
            record.key
            for start in range(0, len(keys), _CLEANED_AT_ONCE)
            for record in run(client.engine.peek(keys[start : start + _CLEANED_AT_ONCE]))
            if (ended := describe_job(record).finished_at) and ended.timestamp() <= cutoff
        ]
        return run(client.change("delete", old, FINISHED))

    def size(self) -> int:
        """The number of tasks that have not started."""
        return run(self._tasks.size())

    def empty(self) -> bool:
        return not self.size()

    def get_task(self, task_id: str) -> Task | None:
        record = run(self._tasks.record(task_id, with_body=True))
        return (
            Task.of(self._tasks.detail_of(record), self._callbacks.waiting.get(record.key))
            if record
            else None
        )

    def get_task_status(self, task_id: str) -> shapes.Status | None:
        return run(self._tasks.status(task_id))

    def get_task_detail(self, task_id: str) -> shapes.Detail | None:
        return run(self._tasks.detail(task_id))

    def search_tasks(
        self, status: str | None = None, task_type: str | None = None, limit: int = 100, offset: int = 0
    ) -> shapes.Search:
        """Those that match, newest first."""
        return run(self._tasks.search(status, task_type, limit, offset))

    def list_tasks(
        self, limit: int = 50, offset: int = 0, sort_by: str = "created_at", sort_order: str = "desc"
    ) -> shapes.Listing:
        """By `created_at`, `priority` or `status`."""
        return run(self._tasks.listing(limit, offset, sort_by, sort_order))

    def get_task_id_status(self, task_id: str) -> shapes.IdStatus:
        return run(self._tasks.id_status(task_id))

    def is_task_id_available(self, task_id: str) -> bool:
        """True if no task has the id, or the one that has it has finished."""
        return self.get_task_id_status(task_id)["available"]

    def get_stats(self) -> shapes.QueueStats:
        return run(self._tasks.stats())
