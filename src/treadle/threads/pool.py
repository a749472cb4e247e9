"""Worker and Cluster: adding jobs to stations, and starting and stopping them."""

import inspect
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeAlias, TypeVar

from treadle.model.errors import QueueFull, WrongStatus
from treadle.model.limits import Duration, refuse, seconds, whole
from treadle.threads.station import Signals, Station, Status

T = TypeVar("T")

Scheduler: TypeAlias = Callable[[Sequence["Worker[T]"], T], "Worker[T]"]

MAX_THREADS = 10_000


class Pool(Generic[T]):
    """What a worker and a cluster both do. A worker is a pool of one."""

    def __init__(
        self, stations: Sequence[Station[T]], choose: Callable[[T], Station[T]] | None = None
    ) -> None:
        self._stations = stations
        self._choose = choose
        self._turns = itertools.cycle(stations)
        self._signals = stations[0].signals
        self._lock = self._signals.lock

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status}, {self.queue_count} queued>"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def status(self) -> Status:
        """`running`, `shutting` or `shutdown`. Only a worker is ever `idle`."""
        with self._lock:
            statuses = {station.status for station in self._stations}
        if statuses & {Status.RUNNING, Status.IDLE}:
            return Status.RUNNING
        return Status.SHUTTING if Status.SHUTTING in statuses else Status.SHUTDOWN

    @property
    def queue_count(self) -> int:
        """How many jobs are waiting, not counting any in hand."""
        return sum(len(station.jobs) for station in self._stations)

    def start(self) -> Self:
        """Begin to run jobs, also after `stop` or `kill`."""
        with self._lock:
            stopped = [station for station in self._stations if not station.active]
            if not stopped or any(station.status is Status.SHUTTING for station in self._stations):
                raise WrongStatus("Already started. Wait for stop() or call kill() before starting again.")
            for station in stopped:
                station.start()
        return self

    def stop(self) -> Self:
        """Refuse new jobs, run the queued ones and wait for them. Called from a job, it does not wait."""
        with self._lock:
            for station in self._stations:
                station.close()
            if not self._called_from_job():
                self._signals.quiet.wait_for(self._quiet)
        return self

    def kill(self) -> Self:
        """Start no more jobs, and return at once. Queued jobs stay; a job in hand runs to its end."""
        with self._lock:
            for station in self._stations:
                station.deactivate()
                station.close()
        return self

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until no job is running or about to. Return False if the timeout came first."""
        patience = None if timeout is None else seconds("timeout", timeout)
        with self._lock:
            if self._called_from_job():
                raise WrongStatus("A job cannot join its own worker: it would wait for itself.")
            if any(station.jobs and station.capacity and not station.active for station in self._stations):
                raise WrongStatus("Nothing is running the queued jobs. Call start() before join().")
            return self._signals.quiet.wait_for(self._quiet, patience)

    def add_job(self, job: T, block: bool = True, timeout: Duration | None = None) -> None:
        """Queue a job, waiting for room. With `block=False`, or after `timeout`, raise `QueueFull`."""
        if timeout is not None:
            timeout = seconds("timeout", timeout)
        station = next(self._turns) if self._choose is None else self._choose(job)
        with self._lock:
            if len(station.jobs) >= station.capacity:
                station = self._wait_for_room(station, timeout if block else 0)
            station.jobs.append(job)
            if station.asleep:
                station.wake()

    def next_job(self) -> tuple[T, bool] | tuple[None, bool]:
        """Take a queued job away without running it: `(job, True)`, or `(None, False)` if there is none."""
        with self._lock:
            for station in self._stations:
                try:
                    job = station.jobs.popleft()
                except IndexError:
                    continue
                self._signals.announce_room()
                return job, True
        return None, False

    def _wait_for_room(self, chosen: Station[T], timeout: float | None) -> Station[T]:
        """A scheduler's choice stands. Round robin passes over full queues, so a slow job stalls no other."""
        candidates = self._stations if self._choose is None else (chosen,)
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            # Set before looking: threads take jobs without the lock, and read this afterwards.
            self._signals.room_wanted = True
            accepting = [station for station in candidates if station.capacity]
            if not accepting:
                raise WrongStatus("The job was not added: its worker is stopped. Call start() first.")
            for station in accepting:
                if len(station.jobs) < station.capacity:
                    return station
            remaining = None if deadline is None else deadline - time.monotonic()
            if remaining is not None and remaining <= 0:
                raise QueueFull(
                    f"The job was not added: the queue is full at {accepting[0].capacity:,} jobs."
                )
            if remaining is None:
                self._signals.wait_for_room(accepting)
            else:
                self._signals.room.wait(remaining)

    def _quiet(self) -> bool:
        return all(station.quiet for station in self._stations)

    def _called_from_job(self) -> bool:
        return threading.current_thread() in (station.thread for station in self._stations)


class Worker(Pool[T]):
    """One thread that calls `fn(job)` for each job, in the order added."""

    def __init__(
        self,
        fn: Callable[[T], object],
        queue_size: int = 128,
        *,
        on_error: Callable[[T, BaseException], object] | None = None,
        _signals: Signals | None = None,
    ) -> None:
        _check_function("fn", fn)
        if on_error is not None:
            _check_function("on_error", on_error)
        self._station = Station(fn, whole("queue_size", queue_size, 1), on_error, _signals or Signals())
        super().__init__((self._station,))

    @property
    def status(self) -> Status:
        """`running`, `idle`, `shutting` or `shutdown`."""
        with self._lock:
            return self._station.status

    @property
    def load(self) -> int:
        """The queued jobs plus the one in hand."""
        return self._station.load

    @property
    def workers(self) -> tuple["Worker[T]", ...]:
        """This worker alone, so that a worker can be used wherever a cluster can."""
        return (self,)


class Cluster(Pool[T]):
    """`n` workers, each with its own queue. They take turns, unless a scheduler chooses among them."""

    def __init__(
        self,
        n: int,
        fn: Callable[[T], object],
        queue_size: int = 128,
        scheduler: Scheduler[T] | None = None,
        *,
        on_error: Callable[[T, BaseException], object] | None = None,
    ) -> None:
        signals = Signals()
        self._workers = tuple(
            Worker(fn, queue_size, on_error=on_error, _signals=signals)
            for _ in range(whole("n", n, 1, MAX_THREADS))
        )
        choose = None if scheduler is None else self._chooser(scheduler)
        super().__init__([worker._station for worker in self._workers], choose)

    @property
    def workers(self) -> tuple[Worker[T], ...]:
        """The cluster's workers, in order."""
        return self._workers

    def _chooser(self, scheduler: Scheduler[T]) -> Callable[[T], Station[T]]:
        _check_function("scheduler", scheduler)

        def choose(job: T) -> Station[T]:
            worker = scheduler(self._workers, job)
            if not isinstance(worker, Worker) or worker._signals is not self._signals:
                raise refuse("A scheduler's result", "one of the cluster's workers", worker)
            return worker._station

        return choose


def _check_function(option: str, value: object) -> None:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise refuse(option, "a function that is not async", value)
