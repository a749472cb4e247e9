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

_CACHED_FOR = 5


class Catalog:
    """Finds a task by its name, and refuses unknown names, since a job with a mistyped name would never run."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._elsewhere: dict[str, TaskDefaults | None] = {}
        self._stale_at = 0.0

    def _names(self) -> Op[list[str]]:
        """Return the names of the tasks that this app defines, that a worker serves, or that a stored job has."""
        engine = self._app.client.engine
        tallies, _ = yield from engine.tallies()
        stored = dict.fromkeys(split_line(tally.line)[1] for tally in tallies)
        self._elsewhere = stored | (yield from read_task_defaults(engine))
        self._stale_at = time.monotonic() + _CACHED_FOR
        return sorted({*self._elsewhere, *self._app.registry.tasks})

    def _task(self, name: str) -> Op[Enqueuer[..., Any]]:
        """Return the task of this name, or raise UnknownTask.

        A task that this app does not define gets the queue and priority that workers have for it.
        """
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
