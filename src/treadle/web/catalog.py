"""The tasks that a caller may name."""

import difflib
import time
from typing import Any

from treadle.app import App
from treadle.client.profiles import read_task_defaults
from treadle.engines.ops import Op, twins
from treadle.engines.records import split_line
from treadle.model.errors import UnknownTask
from treadle.model.workers import TaskDefaults
from treadle.tasks.task import Enqueuer

_BELIEVED_FOR = 5


class Catalog:
    """A mistyped name would make a job that waits for ever, so a name must be known to someone."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._elsewhere: dict[str, TaskDefaults | None] = {}
        self._stale_at = 0.0

    def _names(self) -> Op[list[str]]:
        """Those defined here, served by a worker, or borne by a stored job."""
        engine = self._app.client.engine
        tallies, _ = yield from engine.tallies()
        stored = dict.fromkeys(split_line(tally.line)[1] for tally in tallies)
        self._elsewhere = stored | (yield from read_task_defaults(engine))
        self._stale_at = time.monotonic() + _BELIEVED_FOR
        return sorted({*self._elsewhere, *self._app.registry.tasks})

    def _task(self, name: str) -> Op[Enqueuer[..., Any]]:
        """One that is not defined here takes the queue and priority that workers give it. Raises UnknownTask."""
        task = self._app.task_named(name)
        if name in self._app.registry.tasks:
            return task
        if name not in self._elsewhere or time.monotonic() > self._stale_at:
            known = yield from self._names()
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"Did you mean {close[0]!r}?" if close else "Define it, or start a worker that has it."
                raise UnknownTask(f"Unknown task type {name!r}. {hint}")
        defaults = self._elsewhere.get(name)
        return task.using(queue=defaults.queue, priority=defaults.priority) if defaults else task

    names, anames = twins(_names)
    task, atask = twins(_task)
