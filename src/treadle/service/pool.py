"""The Service's workers, and the handlers that they run."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Struct

from treadle.app import App
from treadle.codec.signature import Signature
from treadle.engines.records import Placement, line_of
from treadle.model import limits
from treadle.policy.backoff import exponential
from treadle.policy.retries import RetryPolicy
from treadle.service.callbacks import Callbacks
from treadle.service.task import RunningTask
from treadle.tasks.context import CurrentJob, current
from treadle.tasks.registry import Definition, is_async
from treadle.tasks.workflows import DEFAULT_QUEUE
from treadle.web.simple import shapes

if TYPE_CHECKING:
    from treadle.worker.worker import Worker

Handler: TypeAlias = Callable[[Any, RunningTask], Any]

GRACE = 5
_POLICY = RetryPolicy(3, exponential(0.1), BaseException)


def _takes_data(data: Any) -> Any: ...


def define(task_type: str, function: Callable[..., Any]) -> Definition:
    placement = Placement(line_of(DEFAULT_QUEUE, task_type))
    return Definition(
        task_type, function, is_async(function), Signature(task_type, _takes_data), placement, _POLICY
    )


class _Seat(Struct):
    """One of the `max_workers` places where a handler runs. Only its holder writes to it."""

    number: int
    job: CurrentJob | None = None
    processed: int = 0
    failed: int = 0


class WorkerPool:
    def __init__(self, app: App, max_workers: int, callbacks: Callbacks) -> None:
        self.max_workers = limits.whole("max_workers", max_workers, 0, limits.MAX_CONCURRENCY)
        self.task_handlers: dict[str, Handler] = {}
        self.handled: dict[str, Definition] = {}
        self._app = app
        self._callbacks = callbacks
        self._seats = [_Seat(number) for number in range(max_workers)]
        self._free = deque(self._seats)
        self._worker: Worker | None = None
        self._started = 0.0
        self._lock = threading.RLock()

    @property
    def running(self) -> bool:
        return self._worker is not None

    def start(self) -> None:
        with self._lock:
            if self.max_workers and not self._worker:
                self._worker = self._app.worker(concurrency=self.max_workers, grace=GRACE).__enter__()
                self._started = time.monotonic()

    def stop(self) -> None:
        """Running tasks get 5 seconds to finish. Those that need more go back to the queue."""
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.__exit__()

    def problems(self) -> list[str]:
        worker = self._worker
        return worker.problems() if worker else []

    def add_task_handler(self, task_type: str, handler: Handler) -> None:
        """Have `handler(data, task)` run this type from now on. It may be `async def`."""
        if not callable(handler):
            raise limits.refuse("A handler", "a function that takes (data, task)", handler)
        function = self._awaiting(handler) if is_async(handler) else self._calling(handler)
        task = define(limits.name("A task's type", task_type), function)
        with self._lock:
            self.remove_task_handler(task_type)
            self._app.registry.add(task)
            self._app.client.signatures[task_type] = task.signature
            self.task_handlers[task_type], self.handled[task_type] = handler, task

    def remove_task_handler(self, task_type: str) -> None:
        """Tasks of this type that are in the queue stay there."""
        with self._lock:
            if self.task_handlers.pop(task_type, None):
                del self.handled[task_type]
                self._app.registry.remove(task_type)

    def _calling(self, handler: Handler) -> Callable[[Any], Any]:
        sit, leave, read = self._sit, self._leave, self._callbacks.task

        def call(data: Any) -> Any:
            seat, succeeded = sit(job := current.get()), False
            try:
                result, succeeded = handler(data, RunningTask(job, data, seat.number, read)), True
                return result
            finally:
                leave(seat, job, succeeded)

        return call

    def _awaiting(self, handler: Handler) -> Callable[[Any], Any]:
        sit, leave, read = self._sit, self._leave, self._callbacks.task

        async def call(data: Any) -> Any:
            seat, succeeded = sit(job := current.get()), False
            try:
                result, succeeded = await handler(data, RunningTask(job, data, seat.number, read)), True
                return result
            finally:
                leave(seat, job, succeeded)

        return call

    def _sit(self, job: CurrentJob) -> _Seat:
        try:
            seat = self._free.popleft()
        except IndexError:  # a cancelled handler that will not stop keeps its seat, and is replaced
            with self._lock:
                self._seats.append(seat := _Seat(len(self._seats)))
        seat.job = job
        return seat

    def _leave(self, seat: _Seat, job: CurrentJob, succeeded: bool) -> None:
        if job.stop_reason is None:
            if succeeded:
                seat.processed += 1
            else:
                seat.failed += 1
        seat.job = None
        self._free.append(seat)
        if job.key in self._callbacks.waiting:
            self._callbacks.hint(job.key)

    def get_stats(self) -> shapes.PoolStats:
        workers = list(map(self._describe, self._seats))
        processed = sum(worker["tasks_processed"] for worker in workers)
        failed = sum(worker["tasks_failed"] for worker in workers)
        return shapes.pool_stats(
            self.max_workers, self.max_workers * self.running, processed, failed, workers
        )

    def get_worker_stats(self, worker_id: int) -> shapes.WorkerStats | None:
        return next((self._describe(seat) for seat in self._seats if seat.number == worker_id), None)

    def _describe(self, seat: _Seat) -> shapes.WorkerStats:
        job, running = seat.job, self.running
        uptime = time.monotonic() - self._started if running else 0.0
        return shapes.worker_stats(
            seat.number, running, job.id if job else None, seat.processed, seat.failed, uptime
        )
