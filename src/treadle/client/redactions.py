"""Tells viewers what each task redacts, for the jobs that do not say so themselves.

A job says so if its producer had the task's code, and that code had `redact`. Workers publish it for the others.
"""

import math
import time
from collections.abc import Mapping

from msgspec import json

from treadle.engines.ops import Op
from treadle.engines.primitives import Put
from treadle.engines.protocol import Engine
from treadle.engines.records import split_line
from treadle.policy.redaction import Redacted

_MAP = "redactions"
_FRESH_FOR = 1.0


class Redactions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_task: dict[str, Redacted] = {}
        self._read_at = -math.inf

    def of(self, task: str) -> Redacted:
        """Return what a task redacts, as of the last `refresh`."""
        return self._by_task.get(task, ())

    def refresh(self) -> Op[None]:
        if (now := time.monotonic()) > self._read_at + _FRESH_FOR:
            _, entries = yield from self._engine.maps.read(_MAP)
            self._by_task, self._read_at = {each.key: json.decode(each.value) for each in entries}, now

    def publish(self, by_task: Mapping[str, Redacted]) -> Op[None]:
        """Store what each of a worker's tasks redacts, where that has changed.

        A worker may have older code than another, so it uncovers nothing while the task has jobs in the store.
        """
        self._read_at = -math.inf
        yield from self.refresh()
        changed = {task: set(names) for task, names in by_task.items() if set(names) != set(self.of(task))}
        tallies, _ = (yield from self._engine.tallies()) if changed else ([], [])
        with_jobs = {split_line(each.line)[1] for each in tallies}
        for task, names in changed.items():
            names |= set(self.of(task) if task in with_jobs else ())
            entry = Put(json.encode(names).decode(), None) if names else None
            yield from self._engine.maps.write(_MAP, task, entry)
        self._read_at = -math.inf
