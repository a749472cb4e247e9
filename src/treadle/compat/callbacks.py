"""Calls a task's callback once the store shows that the task has completed or failed, whichever process ran it."""

import asyncio
import inspect
import logging
import threading
import time
from collections import deque

from treadle.app import App
from treadle.client.ids import id_of
from treadle.client.reads import map_jobs, read_job
from treadle.compat.adapter import detail_of
from treadle.compat.task import Callback, Task
from treadle.engines import ops
from treadle.engines.records import Detail, Record
from treadle.model.errors import JobNotFound, TreadleError
from treadle.model.jobs import State

log = logging.getLogger("treadle")

_RECHECK_EVERY = 0.002  # A worker records a job's outcome a moment after its handler returns.
_RECHECK_FOR = 0.5
_SWEEP_EVERY = 0.25


class Callbacks:
    """The callbacks that wait for their jobs, and the thread that calls them.

    The Service's own workers call `check_soon` for each job that they finish. A slower sweep of all the waiting
    jobs finds those that ended in other processes. The thread runs only while a callback is waiting.
    """

    def __init__(self, app: App) -> None:
        self.waiting: dict[int, Callback] = {}
        self._app = app
        self._to_check: deque[tuple[int, float]] = deque()
        self._alarm = ops.Alarm()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, key: int, callback: Callback) -> None:
        with self._lock:
            self.waiting[key] = callback
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="treadle-callbacks", daemon=True)
                self._thread.start()
        self.check_soon(key)  # The job may have finished already.

    def check_soon(self, key: int) -> None:
        """Have the thread look at this job now, and keep looking for a moment if it is still running."""
        self._to_check.append((key, time.monotonic() + _RECHECK_FOR))
        self._alarm.ring()

    def task(self, key: int) -> Task:
        """Read a job from the store as a `Task`, with its callback if it has one."""
        if (record := ops.run(read_job(self._app.client.engine, key, Detail.FULL))) is None:
            raise JobNotFound(id_of(key))
        return Task.of(detail_of(self._app, record), self.waiting.get(key))

    def resume(self) -> None:
        """Start the thread again after `finish`, if any callback is still waiting."""
        for key, callback in list(self.waiting.items())[:1]:
            self.add(key, callback)

    def finish(self, patience: float) -> None:
        """Call the callbacks whose jobs have ended, and stop watching the others until `resume`."""
        with self._lock:
            thread, self._thread = self._thread, None
        self._alarm.ring()
        if thread and thread is not threading.current_thread():
            thread.join(patience)

    def _watch(self) -> None:
        next_sweep = time.monotonic() + _SWEEP_EVERY
        while self._is_wanted():
            self._check_those_due()
            if time.monotonic() > next_sweep:
                began = time.monotonic()
                self._check(list(self.waiting))
                # With very many callbacks, the sweeps are spaced out so that they take 5% of the time.
                next_sweep = time.monotonic() + max(_SWEEP_EVERY, 20 * (time.monotonic() - began))
            self._alarm.timeout = _RECHECK_EVERY if self._to_check else _SWEEP_EVERY
            self._alarm.run()
        self._check(list(self.waiting))

    def _is_wanted(self) -> bool:
        """Return whether this thread should go on. It ends after `finish`, or when no callback is waiting."""
        with self._lock:
            if self._thread is threading.current_thread() and not self.waiting:
                self._thread = None
            return self._thread is threading.current_thread()

    def _check_those_due(self) -> None:
        until = dict(self._to_check.popleft() for _ in range(len(self._to_check)))
        running = self._check([key for key in until if key in self.waiting])
        self._to_check += [(key, until[key]) for key in running if until[key] > time.monotonic()]

    def _check(self, keys: list[int]) -> list[int]:
        """Call the callbacks of those of these jobs that have ended. Returns the jobs that are still running."""
        running = []
        try:
            states = ops.run(self._app.client.states(keys))
            running = [key for key, state in states.items() if state is State.PROCESSING]
            for key in keys:
                if states.get(key, State.CANCELLED) is State.CANCELLED:
                    self.waiting.pop(key, None)
            ended = [key for key in states if states[key] in (State.COMPLETED, State.FAILED)]
            ops.run(map_jobs(self._app.client.engine, ended, self._call_back, Detail.FULL))
        except TreadleError as error:
            log.debug("Callbacks wait for the store: %s", error)
        return running

    def _call_back(self, record: Record) -> None:
        detail = detail_of(self._app, record)
        if callback := self.waiting.pop(record.key, None):
            try:
                if inspect.iscoroutine(returned := callback(Task.of(detail, callback))):
                    asyncio.run(returned)
            except BaseException:
                log.exception("The callback of task %s raised", detail["id"])
