"""A thread that consumes a bounded queue, which is what each thread worker runs on."""

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, Generic, TypeVar

from treadle.model.errors import QueueFull

T = TypeVar("T")

log = logging.getLogger("treadle.threads")


class Status(StrEnum):
    """What a thread worker or a cluster is doing. It is `shutting` while it finishes its queue after `stop`."""

    RUNNING = "running"
    IDLE = "idle"
    SHUTTING = "shutting"
    SHUTDOWN = "shutdown"


class SharedConditions:
    """The lock that a cluster's consumers share, and the conditions that callers wait for under it.

    `room` is notified when a queue may have space, and `quiet` when a consumer has nothing left to run.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.room = threading.Condition(self.lock)
        self.quiet = threading.Condition(self.lock)
        self.room_wanted = False
        self._blocked: dict[threading.Thread | None, list[threading.Thread | None]] = {}

    def wait_for_room(self, full: Sequence["Consumer[Any]"]) -> None:
        """Wait for room with no timeout. Raises QueueFull if jobs that add jobs would deadlock."""
        caller = threading.current_thread()
        self._blocked[caller] = [consumer.thread for consumer in full]
        try:
            if self._deadlocked(caller):
                raise QueueFull(
                    "The job was not added: the queue is full, and only jobs that are themselves "
                    "waiting in add_job() could make room. Use a larger queue_size."
                )
            self.room.wait()
        finally:
            self._blocked.pop(caller, None)

    def _deadlocked(self, caller: threading.Thread) -> bool:
        """Return whether every thread that could make room for the caller is itself waiting for room."""
        seen: set[threading.Thread | None] = {caller}
        awaited = list(self._blocked[caller])
        while awaited:
            thread = awaited.pop()
            if thread not in self._blocked:
                return False
            if thread not in seen:
                seen.add(thread)
                awaited += self._blocked[thread]
        return True

    def announce_room(self) -> None:
        self.room_wanted = False
        self._blocked.clear()
        self.room.notify_all()


class Consumer(Generic[T]):
    """One thread and its bounded queue of jobs.

    Callers must hold `conditions.lock`. The thread itself takes jobs without that lock, which is safe with a deque.
    """

    def __init__(
        self,
        fn: Callable[[T], object],
        size: int,
        on_error: Callable[[T, BaseException], object] | None,
        conditions: SharedConditions,
    ) -> None:
        self.jobs: deque[T] = deque()
        self.capacity = size  # 0 while jobs are refused, so that adding one needs a single test
        self.active = False
        self.asleep = False
        self.thread: threading.Thread | None = None
        self.conditions = conditions
        self._fn, self._size, self._on_error = fn, size, on_error
        self._busy = False
        self._wakeup = threading.Lock()
        self._wakeup.acquire()

    @property
    def status(self) -> Status:
        if not self.active:
            return Status.SHUTDOWN
        if not self.capacity:
            return Status.SHUTTING
        return Status.IDLE if self.asleep else Status.RUNNING

    @property
    def load(self) -> int:
        return len(self.jobs) + self._busy

    @property
    def quiet(self) -> bool:
        return self.asleep or self.thread is None

    def start(self) -> None:
        # A killed thread that is still in its job carries on, so two jobs never overlap.
        if self.thread is None:
            thread = threading.Thread(target=self._run, name="treadle-thread", daemon=True)
            thread.start()
            self.thread = thread
        self.active, self.capacity = True, self._size
        _active.add(self)

    def close(self) -> None:
        """Refuse new jobs. The thread ends when its queue is empty."""
        self.capacity = 0
        self.conditions.announce_room()
        if self.asleep:
            self.wake()

    def deactivate(self) -> None:
        self.active = False
        _active.discard(self)

    def wake(self) -> None:
        self.asleep = False
        self._wakeup.release()

    def _run(self) -> None:
        while self._wait_for_jobs():
            self._work()

    def _wait_for_jobs(self) -> bool:
        while True:
            with self.conditions.lock:
                if self.active and self.jobs:
                    return True
                self.conditions.quiet.notify_all()
                if not self.capacity:
                    self.deactivate()
                    self.thread = None
                    return False
                self.asleep = True
            self._wakeup.acquire()

    def _work(self) -> None:
        jobs, fn, conditions = self.jobs, self._fn, self.conditions
        self._busy = True
        while self.active and jobs:
            try:
                job = jobs.popleft()
            except IndexError:  # next_job() took it
                break
            if conditions.room_wanted:
                with conditions.lock:
                    conditions.announce_room()
            try:
                fn(job)
            except BaseException as error:  # also SystemExit, which would end the thread in silence
                self._report(job, error)
        self._busy = False

    def _report(self, job: T, error: BaseException) -> None:
        if self._on_error is None:
            log.error("A job failed in %s", getattr(self._fn, "__qualname__", "a worker"), exc_info=error)
            return
        try:
            self._on_error(job, error)
        except BaseException:
            log.exception("A job failed, and so did on_error")


_active: set[Consumer[Any]] = set()


@atexit.register
def _finish_queued_jobs() -> None:
    """At exit, wait for the busy threads. All the threads are daemons, so idle ones let the program end."""
    while busy := [consumer for consumer in _active.copy() if not consumer.quiet]:
        with busy[0].conditions.lock:
            busy[0].conditions.quiet.wait_for(lambda: busy[0].quiet)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_active.clear)  # a child has none of these threads to wait for
