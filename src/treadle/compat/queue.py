"""The Service's task queue, with the methods of decentral-service's."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from treadle.app import App
from treadle.client.actions import change_jobs, matching_keys
from treadle.client.client import make_query
from treadle.client.info import describe_job
from treadle.client.reads import map_jobs
from treadle.codec.values import PLAIN
from treadle.compat import shapes
from treadle.compat.adapter import TaskAdapter
from treadle.compat.callbacks import Callbacks
from treadle.compat.manual_claims import ManualClaims
from treadle.compat.pool import WorkerPool
from treadle.compat.task import Callback, Task
from treadle.engines.ops import run
from treadle.model import limits
from treadle.model.errors import JobNotFound
from treadle.model.jobs import FINISHED, UNSTARTED, State
from treadle.model.limits import Duration
from treadle.web.catalog import Catalog

_FIELDS = ("id", "type", "data", "callback", "priority", "max_retries", "overwrite")


class TaskQueue:
    """Submits, finds and cancels a Service's tasks. It is `service.task_queue`."""

    def __init__(self, app: App, tasks: TaskAdapter, callbacks: Callbacks, pool: WorkerPool) -> None:
        self._app = app
        self._tasks = tasks
        self._callbacks = callbacks
        self._pool = pool
        self._catalog = Catalog(app)
        self.manual_claims = ManualClaims(app, self._catalog)
        self._with_priority = lru_cache(1024)(lambda task, priority: task.using(priority=priority))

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
        """Add a task to the queue, and return its id.

        A larger `priority` runs first. `callback(task)` is called once the task has completed or failed for good.
        If an unfinished task already has `task_id`, it is replaced; with `overwrite=False`, DuplicateJob is raised
        instead.

        If `priority` or `max_retries` is None, the task type's own setting applies. By default, the priority is 0 and
        there are 3 retries.

        While the workers run, a type that nobody handles raises UnknownTask. Before they start, any type is
        accepted, since its handler may be added later.
        """
        if callback is not None and not callable(callback):
            raise limits.refuse("callback", "a function (give a priority as priority=)", callback)
        task = self._pool.enqueuers.get(task_type) if type(task_type) is str else None
        if task is None:
            task = (self._catalog.task if self._pool.running else self._app.task_named)(task_type)
        elif priority is not None:  # `using` costs more than an enqueue in memory, so its results are cached.
            task, priority = self._with_priority(task, limits.priority(priority)), None
        if task_id is None and priority is None and max_retries is None:
            job = task.prepare(data).enqueue()
            self._tasks.enqueued += 1
        else:
            job = run(self._tasks.submit(task, data, priority, task_id, overwrite, max_retries))
        if callback is not None:
            self._callbacks.add(job.key, callback)
        return job.id

    def enqueue(self, task: Mapping[str, Any]) -> str:
        """Add a task that is given as a dict, and return its id.

        The keys are `id`, `type`, `data`, `callback`, `priority`, `max_retries` and `overwrite`, as in
        `submit_task`.
        """
        if not isinstance(task, Mapping):
            raise limits.refuse("A task", "a dict", task)
        for field in task:
            limits.one_of("A task's field", field, _FIELDS)
        options = dict(task)
        task_type, data = options.pop("type", "default"), options.pop("data", None)
        return self.submit_task(task_type, data, task_id=options.pop("id", None), **options)

    def dequeue(self, timeout: Duration | None = None) -> Task | None:
        """Take the next task to run it yourself, or return None if `timeout` passes first.

        The task stays `processing` until you call `complete_task` or `fail_task`, or the Service stops.
        """
        job = self.manual_claims.claim(timeout)
        return self._callbacks.task(job.key) if job else None

    def complete_task(self, task_id: str, result: Any = None) -> bool:
        """Record the result of a task that you took with `dequeue`.

        Returns False if you do not hold the task, as when it has been cancelled or replaced since.
        """
        PLAIN.encode(result)  # An unstorable result is refused now, while the caller can still give another.
        return self._finish(task_id, result, None)

    def fail_task(self, task_id: str, error: str) -> bool:
        """Record the failure of a task that you took with `dequeue`. It is retried if it has retries left.

        Returns False if you do not hold the task, as when it has been cancelled or replaced since.
        """
        return self._finish(task_id, None, RuntimeError(error))

    def _finish(self, task_id: str, result: Any, error: Exception | None) -> bool:
        key = run(self._tasks.key_of(task_id))
        if key is None or run(self._app.client.states([key])).get(key) is not State.PROCESSING:
            return False
        finished = self.manual_claims.finish(key, result, error)
        self._callbacks.check_soon(key)
        return finished

    def cancel_task(self, task_id: str) -> bool:
        """Cancel a task, and drop its result if it is running. Returns False if it is unknown or has finished."""
        return bool(run(self._tasks.cancel(task_id)))

    def clear(self) -> int:
        """Cancel every task that has not started, and return how many there were."""
        cancelled = self._app.cancel_jobs(UNSTARTED)
        self._tasks.cancelled += cancelled
        return cancelled

    def cleanup_old_tasks(self, max_age_seconds: Duration = 3600) -> int:
        """Delete the tasks that finished more than `max_age_seconds` ago, and return how many there were."""
        client, cutoff = self._app.client, time.time() - limits.seconds("max_age_seconds", max_age_seconds)
        keys = run(matching_keys(client, make_query(FINISHED, None, None)))
        ends = run(map_jobs(client.engine, keys, lambda job: (job.key, describe_job(job).finished_at)))
        old = [key for key, finished in ends if finished and finished.timestamp() <= cutoff]
        return run(change_jobs(client, "delete", old, FINISHED))

    def size(self) -> int:
        """Return the number of tasks that have not started."""
        return run(self._tasks.size())

    def empty(self) -> bool:
        """Return whether no task is waiting to start."""
        return not self.size()

    def get_task(self, task_id: str) -> Task | None:
        """Return a snapshot of a task as an object, or None if the id is unknown."""
        try:
            return self._callbacks.task(self._app.job(task_id).key)
        except JobNotFound:
            return None

    def get_task_status(self, task_id: str) -> shapes.Status | None:
        """Return a task's status, times, result and error as a dict, or None if the id is unknown."""
        return run(self._tasks.status(task_id))

    def get_task_detail(self, task_id: str) -> shapes.Detail | None:
        """Return `get_task_status` with the task's data, run time, retry limit and worker added, or None."""
        return run(self._tasks.detail(task_id))

    def search_tasks(
        self, status: str | None = None, task_type: str | None = None, limit: int = 100, offset: int = 0
    ) -> shapes.Search:
        """Return a page of the tasks that have this status and type, newest first, with their total count."""
        return run(self._tasks.search(status, task_type, limit, offset))

    def list_tasks(
        self, limit: int = 50, offset: int = 0, sort_by: str = "created_at", sort_order: str = "desc"
    ) -> shapes.Listing:
        """Return a page of all tasks, sorted by `created_at`, `priority` or `status`, with their total count."""
        return run(self._tasks.listing(limit, offset, sort_by, sort_order))

    def get_task_id_status(self, task_id: str) -> shapes.IdStatus:
        """Return whether a task has this id and whether the id is free, with that task's status if it exists."""
        return run(self._tasks.id_status(task_id))

    def is_task_id_available(self, task_id: str) -> bool:
        """Return whether an id is free: no task has it, or the task that has it has finished."""
        return self.get_task_id_status(task_id)["available"]

    def get_stats(self) -> shapes.QueueStats:
        """Return the number of stored tasks in each status, and the totals of what this Service has done."""
        return run(self._tasks.queue_stats())
