"""Runs a Service's handlers, each as a task of its app, on one worker."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from treadle.app import App
from treadle.codec.signature import Signature
from treadle.compat import shapes
from treadle.compat.callbacks import Callbacks
from treadle.compat.task import RunningTask
from treadle.engines.records import Placement, line_of
from treadle.model import limits
from treadle.policy.backoff import exponential
from treadle.policy.retries import RetryPolicy
from treadle.tasks.context import CurrentJob, current
from treadle.tasks.functions import is_async
from treadle.tasks.registry import Definition
from treadle.tasks.task import Enqueuer
from treadle.tasks.workflows import DEFAULT_QUEUE
from treadle.worker.worker import Worker

Handler: TypeAlias = Callable[[Any, RunningTask], Any]

GRACE = 5
_POLICY = RetryPolicy(3, exponential(0.1), BaseException)


def _takes_data(data: Any) -> Any: ...


def define(task_type: str, function: Callable[..., Any]) -> Definition:
    """Define a task that takes one value and has the Service's retry policy."""
    placement = Placement(line_of(DEFAULT_QUEUE, task_type))
    signature = Signature(task_type, _takes_data)
    return Definition(task_type, function, is_async(function), signature, placement, _POLICY)


class _Slot(Struct):
    """One of the `max_workers` places where a handler runs, which the statistics show as a worker.

    Only the handler that occupies a slot writes to it, so it needs no lock.
    """

    number: int
    job: CurrentJob | None = None
    processed: int = 0
    failed: int = 0


class WorkerPool:
    """A Service's handlers and the workers that run them. It is `service.worker_pool`."""

    def __init__(self, app: App, max_workers: int, callbacks: Callbacks) -> None:
        self.max_workers = limits.whole("max_workers", max_workers, 0, limits.MAX_CONCURRENCY)
        self.task_handlers: dict[str, Handler] = {}
        self.enqueuers: dict[str, Enqueuer[..., Any]] = {}
        self._app = app
        self._callbacks = callbacks
        self._slots = [_Slot(number) for number in range(max_workers)]
        self._free = deque(self._slots)
        self._worker: Worker | None = None
        self._started = 0.0
        self._lock = threading.RLock()

    @property
    def running(self) -> bool:
        """Whether the workers have been started and not stopped."""
        return self._worker is not None

    def start(self) -> None:
        """Start running tasks. It does nothing if the pool is already running, or if `max_workers` is 0."""
        with self._lock:
            if self.max_workers and not self._worker:
                self._worker = self._app.worker(concurrency=self.max_workers, grace=GRACE).__enter__()
                self._started = time.monotonic()

    def stop(self) -> None:
        """Stop running tasks. Running tasks get 5 seconds to finish, and then go back to the queue."""
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.__exit__()

    def problems(self) -> list[str]:
        """Return a sentence for each thing that is wrong with the workers. The list is empty if all is well."""
        worker = self._worker
        return worker.problems() if worker else []

    def add_task_handler(self, task_type: str, handler: Handler) -> None:
        """Run tasks of this type with `handler(data, task)` from now on. The handler may be `async def`."""
        if not callable(handler):
            raise limits.refuse("A handler", "a function that takes (data, task)", handler)
        task = define(limits.name("A task's type", task_type), self._as_task_function(handler))
        with self._lock:
            self.remove_task_handler(task_type)
            self._app.registry.add(task)
            self.task_handlers[task_type] = handler
            self.enqueuers[task_type] = Enqueuer(self._app.client, task.signature, task.placement)

    def remove_task_handler(self, task_type: str) -> None:
        """Stop running tasks of this type. Those that are already in the queue stay there."""
        with self._lock:
            if self.task_handlers.pop(task_type, None):
                del self.enqueuers[task_type]
                self._app.registry.remove(task_type)

    def _as_task_function(self, handler: Handler) -> Callable[[Any], Any]:
        """Wrap a handler as a task's function, which also keeps the statistics of its slot."""
        occupy, leave, read = self._occupy, self._leave, self._callbacks.task

        def call(data: Any) -> Any:
            slot, succeeded = occupy(job := current.get()), False
            try:
                result, succeeded = handler(data, RunningTask(job, data, slot.number, read)), True
                return result
            finally:
                leave(slot, job, succeeded)

        async def acall(data: Any) -> Any:
            slot, succeeded = occupy(job := current.get()), False
            try:
                result, succeeded = await handler(data, RunningTask(job, data, slot.number, read)), True
                return result
            finally:
                leave(slot, job, succeeded)

        return acall if is_async(handler) else call

    def _occupy(self, job: CurrentJob) -> _Slot:
        try:
            slot = self._free.popleft()
        except IndexError:  # A cancelled handler that will not stop keeps its slot, so another slot is added.
            with self._lock:
                self._slots.append(slot := _Slot(len(self._slots)))
        slot.job = job
        return slot

    def _leave(self, slot: _Slot, job: CurrentJob, succeeded: bool) -> None:
        if job.stop_reason is None:
            slot.processed += succeeded
            slot.failed += not succeeded
        slot.job = None
        self._free.append(slot)
        if job.key in self._callbacks.waiting:
            self._callbacks.check_soon(job.key)

    def get_stats(self) -> shapes.PoolStats:
        """Return the number of tasks that succeeded and failed here, in total and for each worker."""
        workers, size = list(map(self._describe, self._slots)), self.max_workers
        processed = sum(worker["tasks_processed"] for worker in workers)
        failed = sum(worker["tasks_failed"] for worker in workers)
        return shapes.pool_stats(size, size * self.running, processed, failed, workers)

    def get_worker_stats(self, worker_id: int) -> shapes.WorkerStats | None:
        """Return the statistics of one worker, counting from 0, or None if there is no such worker."""
        return next((self._describe(slot) for slot in self._slots if slot.number == worker_id), None)

    def _describe(self, slot: _Slot) -> shapes.WorkerStats:
        job, uptime = slot.job, time.monotonic() - self._started if self.running else 0.0
        counts = slot.processed, slot.failed
        return shapes.worker_stats(slot.number, self.running, job.id if job else None, *counts, uptime)
