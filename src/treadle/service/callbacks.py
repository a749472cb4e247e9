"""Calls a task's callback once the store shows it completed or failed, whichever process ran it."""

import asyncio
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence

from treadle.app import App
from treadle.client.ids import id_of
from treadle.engines import ops
from treadle.engines.records import Record
from treadle.model.errors import JobNotFound, TreadleError
from treadle.model.jobs import State
from treadle.service.task import Callback, Task
from treadle.web.simple.tasks import Tasks

log = logging.getLogger("treadle")

_AT_ONCE = 100
_UNTIL_RECORDED = 0.002
_HINT_LASTS = 0.5
_SWEEP_EVERY = 0.25


class Callbacks:
    """Workers here hint at the jobs that they finish. A slower sweep finds those that ended elsewhere."""

    def __init__(self, app: App, tasks: Tasks) -> None:
        self.waiting: dict[int, Callback] = {}
        self._app = app
        self._tasks = tasks
        self._hints: deque[tuple[int, float]] = deque()
        self._alarm = ops.Alarm()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, key: int, callback: Callback) -> None:
        with self._lock:
            self.waiting[key] = callback
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="treadle-callbacks", daemon=True)
                self._thread.start()
        self.hint(key)  # it may have run already

    def hint(self, key: int) -> None:
        self._hints.append((key, time.monotonic() + _HINT_LASTS))
        self._alarm.ring()

    def task(self, key: int) -> Task:
        for record in ops.run(self._app.client.engine.fetch([key])):
            return Task.of(self._tasks.detail_of(record), self.waiting.get(key))
        raise JobNotFound(id_of(key))

    def resume(self) -> None:
        for key, callback in list(self.waiting.items())[:1]:
            self.add(key, callback)

    def finish(self, patience: float) -> None:
        """Call those that are due, and stop watching the rest until `resume`."""
        with self._lock:
            thread, self._thread = self._thread, None
        self._alarm.ring()
        if thread and thread is not threading.current_thread():
            thread.join(patience)

    def _watch(self) -> None:
        next_sweep = time.monotonic() + _SWEEP_EVERY
        while self._is_wanted():
            self._follow_hints()
            if time.monotonic() > next_sweep:
                began = time.monotonic()
                self._look_at(list(self.waiting))
                next_sweep = time.monotonic() + max(_SWEEP_EVERY, 20 * (time.monotonic() - began))
            self._alarm.timeout = _UNTIL_RECORDED if self._hints else _SWEEP_EVERY
            self._alarm.run()
        self._look_at(list(self.waiting))

    def _is_wanted(self) -> bool:
        with self._lock:
            if self._thread is threading.current_thread() and not self.waiting:
                self._thread = None
            return self._thread is threading.current_thread()

    def _follow_hints(self) -> None:
        hints = dict(self._hints.popleft() for _ in range(len(self._hints)))
        running = self._look_at([key for key in hints if key in self.waiting])
        self._hints += [(key, hints[key]) for key in running if hints[key] > time.monotonic()]

    def _look_at(self, keys: Sequence[int]) -> list[int]:
        """Returns those that are still running."""
        running, engine = [], self._app.client.engine
        try:
            for start in range(0, len(keys), _AT_ONCE):
                piece = keys[start : start + _AT_ONCE]
                states = {record.key: record.state for record in ops.run(engine.peek(piece))}
                running += [key for key, state in states.items() if state is State.PROCESSING]
                for key in piece:
                    if states.get(key, State.CANCELLED) is State.CANCELLED:
                        self.waiting.pop(key, None)
                due = [key for key, state in states.items() if state in (State.COMPLETED, State.FAILED)]
                for record in ops.run(engine.fetch(due)) if due else ():
                    self._call(record)
        except TreadleError as error:
            log.debug("Callbacks wait for the store: %s", error)
        return running

    def _call(self, record: Record) -> None:
        if callback := self.waiting.pop(record.key, None):
            try:
                if inspect.iscoroutine(
                    returned := callback(Task.of(self._tasks.detail_of(record), callback))
                ):
                    asyncio.run(returned)
            except BaseException:
                log.exception("The callback of task %s raised", id_of(record.key, record.details.alias))
