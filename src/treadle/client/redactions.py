"""Tells viewers what each task redacts, for the jobs that do not say so themselves.

A job says so if its producer had the task's code, and that code had `redact`. Workers publish it for the others.
"""

import math
import time
from collections.abc import Mapping

from msgspec import json

from treadle.engines.ops import Op
from treadle.engines.primitives import Maps, Put
from treadle.policy.redaction import Redacted

_MAP = "redactions"
_FRESH_FOR = 1.0


class Redactions:
    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._by_task: dict[str, Redacted] = {}
        self._read_at = -math.inf

    def of(self, task: str) -> Redacted:
        """Return what a task redacts, as of the last `refresh`."""
        return self._by_task.get(task, ())

    def refresh(self) -> Op[None]:
        if (now := time.monotonic()) > self._read_at + _FRESH_FOR:
            _, entries = yield from self._maps.read(_MAP)
            self._by_task, self._read_at = {each.key: json.decode(each.value) for each in entries}, now

    def publish(self, by_task: Mapping[str, Redacted]) -> Op[None]:
        """Store what each of a worker's tasks redacts, where that has changed."""
        self._read_at = -math.inf
        yield from self.refresh()
        for task, redacted in by_task.items():
            if list(redacted) != list(self.of(task)):
                yield from self._maps.write(
                    _MAP, task, Put(json.encode(redacted).decode(), None) if redacted else None
                )
        self._read_at = -math.inf
