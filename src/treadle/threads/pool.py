"""The public `Worker` and `Cluster`, which queue jobs for consumer threads and start and stop those threads."""

import inspect
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, Self, TypeAlias, TypeVar

from treadle.model.errors import QueueFull, WrongStatus
from treadle.model.limits import Duration, refuse, seconds, whole
from treadle.threads.consumer import Consumer, SharedConditions, Status

T = TypeVar("T")

Scheduler: TypeAlias = Callable[[Sequence["Worker[T]"], T], "Worker[T]"]

MAX_THREADS = 10_000


class Pool(Generic[T]):
    """The methods that `Worker` and `Cluster` share. A worker is a pool of one consumer."""

    def __init__(
        self, consumers: Sequence[Consumer[T]], choose: Callable[[T], Consumer[T]] | None = None
    ) -> None:
        self._consumers = consumers
        self._choose = choose
        self._round_robin = itertools.cycle(consumers)
        self._conditions = consumers[0].conditions
        self._lock = self._conditions.lock

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status}, {self.queue_count} queued>"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def status(self) -> Status:
        """The current status: `running`, `shutting` or `shutdown`. Only a single worker is ever `idle`."""
        with self._lock:
            statuses = {consumer.status for consumer in self._consumers}
        if statuses & {Status.RUNNING, Status.IDLE}:
            return Status.RUNNING
        return Status.SHUTTING if Status.SHUTTING in statuses else Status.SHUTDOWN

    @property
    def queue_count(self) -> int:
        """The number of jobs that are waiting, not counting any that are running."""
        return sum(len(consumer.jobs) for consumer in self._consumers)

    def start(self) -> Self:
        """Start running jobs, and return this object. It can be called again after `stop` or `kill`."""
        with self._lock:
            stopped = [consumer for consumer in self._consumers if not consumer.active]
            if not stopped or any(consumer.status is Status.SHUTTING for consumer in self._consumers):
                raise WrongStatus("Already started. Wait for stop() or call kill() before starting again.")
            for consumer in stopped:
                consumer.start()
        return self

    def stop(self) -> Self:
        """Refuse new jobs, run the queued jobs, and wait for them. When a job calls it, it does not wait."""
        with self._lock:
            for consumer in self._consumers:
                consumer.close()
            if not self._called_from_job():
                self._conditions.quiet.wait_for(self._quiet)
        return self

    def kill(self) -> Self:
        """Start no more jobs, and return at once. Queued jobs stay queued, and a running job runs to its end."""
        with self._lock:
            for consumer in self._consumers:
                consumer.deactivate()
                consumer.close()
        return self

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until every queued job has run, and leave the threads running. Returns False if `timeout` came first."""
        patience = None if timeout is None else seconds("timeout", timeout)
        with self._lock:
            if self._called_from_job():
                raise WrongStatus("A job cannot join its own worker: it would wait for itself.")
            if any(
                consumer.jobs and consumer.capacity and not consumer.active for consumer in self._consumers
            ):
                raise WrongStatus("Nothing is running the queued jobs. Call start() before join().")
            return self._conditions.quiet.wait_for(self._quiet, patience)

    def add_job(self, job: T, block: bool = True, timeout: Duration | None = None) -> None:
        """Queue a job, and wait for room if the queue is full.

        With `block=False`, or after `timeout`, it raises QueueFull instead. After `stop` or `kill`, it raises
        WrongStatus.
        """
        if timeout is not None:
            timeout = seconds("timeout", timeout)
        consumer = next(self._round_robin) if self._choose is None else self._choose(job)
        with self._lock:
            if len(consumer.jobs) >= consumer.capacity:
                consumer = self._wait_for_room(consumer, timeout if block else 0)
            consumer.jobs.append(job)
            if consumer.asleep:
                consumer.wake()

    def next_job(self) -> tuple[T, bool] | tuple[None, bool]:
        """Remove a queued job without running it. Returns `(job, True)`, or `(None, False)` if there is none."""
        with self._lock:
            for consumer in self._consumers:
                with suppress(IndexError):  # The queue is empty.
                    job = consumer.jobs.popleft()
                    self._conditions.announce_room()
                    return job, True
        return None, False

    def _wait_for_room(self, chosen: Consumer[T], timeout: float | None) -> Consumer[T]:
        """Wait until a consumer has room for a job, and return that consumer.

        If a scheduler chose the consumer, no other will do. Round robin takes any with room, so a slow job holds up
        no others.
        """
        candidates = self._consumers if self._choose is None else (chosen,)
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            # This is set before the check, because consumers take a job without the lock and then read it.
            self._conditions.room_wanted = True
            accepting = [consumer for consumer in candidates if consumer.capacity]
            if not accepting:
                raise WrongStatus("The job was not added: its worker is stopped. Call start() first.")
            for consumer in accepting:
                if len(consumer.jobs) < consumer.capacity:
                    return consumer
            remaining = None if deadline is None else deadline - time.monotonic()
            if remaining is not None and remaining <= 0:
                raise QueueFull(
                    f"The job was not added: the queue is full at {accepting[0].capacity:,} jobs."
                )
            if remaining is None:
                self._conditions.wait_for_room(accepting)
            else:
                self._conditions.room.wait(remaining)

    def _quiet(self) -> bool:
        return all(consumer.quiet for consumer in self._consumers)

    def _called_from_job(self) -> bool:
        return threading.current_thread() in (consumer.thread for consumer in self._consumers)


class Worker(Pool[T]):
    """A thread that calls `fn(job)` for each job, in the order that the jobs were added.

    Use it in a `with` block, or call `start` and `stop`. Up to `queue_size` jobs can wait. If `fn` raises, the
    error is logged, or passed to `on_error(job, error)`, and the next job runs.

    Jobs are plain objects in this process. For jobs that are stored and retried, use `App.worker` instead.
    """

    def __init__(
        self,
        fn: Callable[[T], object],
        queue_size: int = 128,
        *,
        on_error: Callable[[T, BaseException], object] | None = None,
        _conditions: SharedConditions | None = None,
    ) -> None:
        _check_function("fn", fn)
        if on_error is not None:
            _check_function("on_error", on_error)
        self._consumer = Consumer(
            fn, whole("queue_size", queue_size, 1), on_error, _conditions or SharedConditions()
        )
        super().__init__((self._consumer,))

    @property
    def status(self) -> Status:
        """The current status: `running`, `idle`, `shutting` or `shutdown`."""
        with self._lock:
            return self._consumer.status

    @property
    def load(self) -> int:
        """The number of queued jobs, plus one if a job is running."""
        return self._consumer.load

    @property
    def workers(self) -> tuple["Worker[T]", ...]:
        """This worker alone, so that a worker can be used wherever a cluster can."""
        return (self,)


class Cluster(Pool[T]):
    """A group of `n` workers that all call `fn(job)`, each with its own thread and a queue of `queue_size` jobs.

    It has the same methods as a `Worker`. Jobs go to the workers in turn, unless `scheduler(workers, job)` returns
    the worker for each. `on_error(job, error)` is called if `fn` raises.
    """

    def __init__(
        self,
        n: int,
        fn: Callable[[T], object],
        queue_size: int = 128,
        scheduler: Scheduler[T] | None = None,
        *,
        on_error: Callable[[T, BaseException], object] | None = None,
    ) -> None:
        conditions = SharedConditions()
        self._workers = tuple(
            Worker(fn, queue_size, on_error=on_error, _conditions=conditions)
            for _ in range(whole("n", n, 1, MAX_THREADS))
        )
        choose = None if scheduler is None else self._chooser(scheduler)
        super().__init__([worker._consumer for worker in self._workers], choose)

    @property
    def workers(self) -> tuple[Worker[T], ...]:
        """The cluster's workers, in order."""
        return self._workers

    def _chooser(self, scheduler: Scheduler[T]) -> Callable[[T], Consumer[T]]:
        _check_function("scheduler", scheduler)

        def choose(job: T) -> Consumer[T]:
            worker = scheduler(self._workers, job)
            if not isinstance(worker, Worker) or worker._conditions is not self._conditions:
                raise refuse("A scheduler's result", "one of the cluster's workers", worker)
            return worker._consumer

        return choose


def _check_function(option: str, value: object) -> None:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise refuse(option, "a function that is not async", value)
