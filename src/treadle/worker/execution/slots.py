"""A worker's slots, which threads and asyncio tasks share, and the claimed jobs that wait for one."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from treadle.engines.forks import reset_in_child
from treadle.worker.execution.run import RUNNING, Run
from treadle.worker.execution.shortage import Shortage

# How many jobs of one task may wait for results at once, by `Run.isolated`. Each keeps a thread or a process.
_MOST_LENDERS = {False: 1000, True: 64}
_BRIEFLY = 0.0001


class Slots:
    """Limits how many jobs run at once, and queues the others in `ready`.

    A runner, which is `Threads` or `Tasks`, is woken when a slot is free and the next job is of its kind.
    A lender is a job that has given up its slot while it waits for another job's result.
    `free` is negative while more jobs run than there are slots, as after a resize or when a lender resumes.
    `on_free` is called when a run has left its slot, so that the dispatcher reports it and claims more.
    """

    def __init__(self, count: int, on_free: Callable[[], None]) -> None:
        self.count = self.free = count
        self.running: set[Run] = set()  # every run that a runner has, with a slot or without
        self.wake_runner: dict[bool, Callable[[], None]] = {}  # by `Run.on_loop`
        self.shortage = Shortage()
        self._on_free = on_free
        self._lenders: Counter[Run] = Counter()  # and how many results each waits for
        reset_in_child(self, Slots._start_empty)

    def _start_empty(self) -> None:
        """Start with no queued jobs, in a job's fork too. The fork would run them again when it lent its slot."""
        self._lock = threading.Lock()
        self.ready: deque[Run] = deque()

    def add(self, runs: list[Run]) -> None:
        with self._lock:
            self.ready += runs
            self._wake()

    def add_first(self, runs: list[Run]) -> None:
        with self._lock:
            self.ready.extendleft(reversed(runs))
            self._wake()

    def take(self, on_loop: bool, most: int) -> list[Run]:
        """Give slots to the jobs of this kind that can start now, and return them. The caller must release each."""
        runs: list[Run] = []
        ready = self.ready
        with self._lock:
            while self.free > 0 and ready and ready[0].on_loop is on_loop and len(runs) < most:
                runs.append(run := ready.popleft())
                run.phase = RUNNING
                if not run.definition.singleton:
                    run.has_slot = True
                    self.free -= 1
            self.running.update(runs)
            self._wake()
        return runs

    def release(self, run: Run) -> None:
        """Note that the runner has finished with this run."""
        with self._lock:
            self.running.discard(run)
            self._free_slot(run)
        self._on_free()

    def release_and_take_next(self, run: Run) -> Run | None:
        """Release a thread's run. If the next job is for a thread too, it gets the slot at once, and is returned."""
        ready = self.ready
        # This polls for the lock. Before Python 3.13, a thread that blocks on a lock gets it before it gets the GIL,
        # and so makes the next thread block too. Once that has begun, every job costs two switches of thread.
        while not self._lock.acquire(False):
            time.sleep(_BRIEFLY)
        try:
            self.running.discard(run)
            following = ready[0] if ready and run.has_slot and self.free >= 0 else None
            if following and not (following.on_loop or following.definition.singleton):
                self.running.add(ready.popleft())
                run.has_slot, following.has_slot, following.phase = False, True, RUNNING
                if ready and ready[0].on_loop:
                    self._wake()
            else:
                following = None
                self._free_slot(run)
        finally:
            self._lock.release()
        self._on_free()
        return following

    def evict(self, run: Run) -> None:
        """Take the slot from a run whose code will not stop."""
        with self._lock:
            self._free_slot(run)
        self._on_free()

    @contextmanager
    def lent_by(self, run: Run) -> Iterator[None]:
        """Let other jobs use the run's slot while it waits for a result, which may be the result of one of them.

        The run resumes without waiting for a slot, since the job in its slot may need a lock that the run holds.
        """
        with self._lock:
            if run.has_slot or run in self._lenders:
                self._lenders[run] += 1
                self.free += run.has_slot
                run.has_slot = False
                self._wake()
        self._on_free()
        try:
            yield
        finally:
            with self._lock:
                if self._lenders[run] > 1:
                    self._lenders[run] -= 1
                elif self._lenders.pop(run, 0):
                    run.has_slot = True
                    self.free -= 1

    @property
    def any_lent(self) -> bool:
        return bool(self._lenders)

    def tasks_at_wait_limit(self) -> set[str]:
        """The tasks that have so many jobs waiting for results that no more of them should be claimed."""
        if len(self._lenders) < _MOST_LENDERS[True]:
            return set()
        with self._lock:
            waiting = Counter((run.definition.name, run.isolated) for run in self._lenders)
        return {
            task
            for (task, isolated), jobs in waiting.items()
            if jobs >= max(self.count, _MOST_LENDERS[isolated])
        }

    def resize(self, count: int) -> None:
        """Running jobs keep their slots."""
        with self._lock:
            self.free += count - self.count
            self.count = count
            self._wake()
        self._on_free()

    def withhold(self, run: Run, reason: str) -> None:
        """Stop starting jobs for a moment, since the system would not give this run a process."""
        with self._lock:
            self.running.discard(run)
            self.free += run.has_slot
            run.has_slot = False
            self._withhold(reason)

    def restore(self) -> None:
        """Use the withheld slots again, once enough time has passed since the last refusal."""
        if self.shortage.reason:
            with self._lock:
                self.free += self.shortage.slots_to_try_again()
                self._wake()
            self._on_free()

    def has_late(self, claimed_before: float) -> bool:
        """Whether any job that has no free slot was claimed before that time."""
        with self._lock:
            return self._surplus > 0 and self.ready[-self._surplus].claimed_at < claimed_before

    def has_surplus_at_wait_limit(self) -> bool:
        """Whether any job that has no free slot is of one of the `tasks_at_wait_limit`."""
        if not (tasks := self.tasks_at_wait_limit()):
            return False
        with self._lock:
            return any(run.task in tasks for run in islice(self.ready, max(self.free, 0), None))

    def take_surplus(self) -> list[Run]:
        """Remove the jobs that have no free slot, and return them in their order.

        A run whose `claimed_at` is infinite must not go back, so it stays, as do those ahead of it.
        """
        surplus: list[Run] = []
        with self._lock:
            while self._surplus > 0 and self.ready[-1].claimed_at < math.inf:
                surplus.append(self.ready.pop())
        return surplus[::-1]

    @property
    def _surplus(self) -> int:
        return len(self.ready) - max(self.free, 0)

    def take_all(self) -> list[Run]:
        with self._lock:
            runs = list(self.ready)
            self.ready.clear()
            return runs

    def _free_slot(self, run: Run) -> None:
        if run.has_slot:
            run.has_slot = False
            self.free += 1
            if self.free == 1:  # With more than one free, the next job's runner has been woken already.
                self._wake()
        elif self._lenders:
            self._lenders.pop(run, 0)

    def _wake(self) -> None:
        if self.free > 0 and self.ready:
            try:
                self.wake_runner[self.ready[0].on_loop]()
            except (RuntimeError, OSError) as error:
                self._withhold(f"cannot start a thread ({error})")

    def _withhold(self, reason: str) -> None:
        """Set the free slots aside, so that queued jobs go to the existing threads or back to the store."""
        spare = max(self.free, 0)
        self.free -= spare
        self.shortage.note_refusal(reason, spare, any_running=bool(self.running))
