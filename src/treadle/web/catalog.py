"""The tasks that a caller may name."""

import difflib
from typing import Any

from treadle.app import App
from treadle.client.profiles import read_profiles
from treadle.engines.ops import Op, twins
from treadle.engines.records import split_line
from treadle.model.errors import UnknownTask
from treadle.tasks.task import Enqueuer


class Catalog:
    """A mistyped name would make a job that waits for ever, so a name must be known to someone."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._elsewhere: set[str] = set()

    def _names(self) -> Op[list[str]]:
        """Those defined here, served by a worker, or borne by a stored job."""
        engine = self._app.client.engine
        tallies, _ = yield from engine.tallies()
        names = {split_line(tally.line)[1] for tally in tallies}
        for profile in (yield from read_profiles(engine, live_only=False)):
            names.update(profile.tasks)
        self._elsewhere = names - self._app.registry.tasks.keys()
        return sorted(names.union(self._app.registry.tasks))

    def _task(self, name: str) -> Op[Enqueuer[..., Any]]:
        """Raises UnknownTask."""
        task = self._app.task_named(name)
        if name not in self._app.registry.tasks and name not in self._elsewhere:
            known = yield from self._names()
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"Did you mean {close[0]!r}?" if close else "Define it, or start a worker that has it."
                raise UnknownTask(f"Unknown task type {name!r}. {hint}")
        return task

    names, anames = twins(_names)
    task, atask = twins(_task)
