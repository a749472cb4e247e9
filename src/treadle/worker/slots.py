"""Claimed jobs waiting for a slot, and the slots, which threads and asyncio tasks share."""

import math
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from treadle.worker.run import Ending, Run


class Slots:
    """Runners pull: each is woken when the job at the head is of its kind and a slot is free."""

    def __init__(self, count: int, on_end: Callable[[], None]) -> None:
        self.free = count
        self.ready: deque[Run] = deque()
        self.ended: deque[tuple[Run, Ending, float]] = deque()
        self.wake_runner: dict[bool, Callable[[], None]] = {}  # by `Run.on_loop`
        self._on_end = on_end
        self._lock = threading.Lock()

    def add(self, runs: list[Run]) -> None:
        with self._lock:
            self.ready += runs
            self._wake()

    def add_first(self, runs: list[Run]) -> None:
        with self._lock:
            self.ready.extendleft(reversed(runs))
            self._wake()

    def take(self, on_loop: bool, most: int) -> list[Run]:
        """The jobs of this kind that can start now."""
        runs: list[Run] = []
        ready = self.ready
        with self._lock:
            while self.free > 0 and ready and ready[0].on_loop is on_loop and len(runs) < most:
                runs.append(run := ready.popleft())
                if not run.definition.standing:
                    run.has_slot = True
                    self.free -= 1
            self._wake()
        return runs

    def pass_on(self, run: Run, ending: Ending) -> Run | None:
        """`end`, for a thread. If the next job is for a thread too, it gets the slot at once, and is returned."""
        run.returned, ready = True, self.ready
        self.ended.append((run, ending, monotonic() - run.started))
        with self._lock:
            following = ready[0] if ready and run.has_slot and self.free >= 0 else None
            if following and not (following.on_loop or following.definition.standing):
                ready.popleft()
                run.has_slot, following.has_slot = False, True
                if ready and ready[0].on_loop:
                    self._wake()
            else:
                following = None
        if following is None:
            self.vacate(run)
        self._on_end()
        return following

    def end(self, run: Run, ending: Ending, returned: bool = True) -> None:
        run.returned |= returned
        self.ended.append((run, ending, monotonic() - run.started))
        self.vacate(run)
        self._on_end()

    def vacate(self, run: Run) -> None:
        with self._lock:
            if run.has_slot:
                run.has_slot = False
                self.free += 1
                if self.free == 1:  # with more, the head's runner has been woken already
                    self._wake()

    def resize(self, by: int) -> None:
        """Running jobs keep their slots, so `free` may be negative until enough of them have ended."""
        with self._lock:
            self.free += by
            self._wake()

    def take_back(self, claimed_before: float) -> list[Run]:
        """The jobs that no free slot is about to start, if any of them was claimed before that time."""
        with self._lock:
            surplus = len(self.ready) - max(self.free, 0)
            if surplus <= 0 or self.ready[-surplus].claimed_at >= claimed_before:
                return []
            late: list[Run] = []
            while len(late) < surplus and self.ready[-1].claimed_at < math.inf:
                late.append(self.ready.pop())
            return late

    def take_all(self) -> list[Run]:
        with self._lock:
            runs = list(self.ready)
            self.ready.clear()
            return runs

    def _wake(self) -> None:
        if self.free > 0 and self.ready:
            self.wake_runner[self.ready[0].on_loop]()
