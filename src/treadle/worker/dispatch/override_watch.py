"""Keeps a worker's tasks under the limits that operators have set."""

import time

from msgspec import structs

from treadle.client.overrides import decode_overrides, loosen, read_stored
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.policy.throttling import TaskLimits
from treadle.tasks.registry import Definition

READ_EVERY = 0.4


class OverrideWatch:
    """The maintenance thread calls `read` now and then, and the dispatcher calls `apply_to` when there is news."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._read_at = 0.0
        self._stored: bytes | None = None
        self._applied: bytes | None = None
        self._in_force: dict[str, TaskLimits] = {}

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._read_at + READ_EVERY

    @property
    def has_news(self) -> bool:
        return self._stored != self._applied

    def read(self) -> None:
        self._read_at = time.monotonic()
        self._stored = ops.run(read_stored(self._engine))

    def apply_to(self, declared: dict[str, Definition]) -> dict[str, Definition]:
        """Return the tasks with their overrides, and free the jobs that their earlier limits have put to wait.

        Each worker does that between two of its exchanges, since until then its own claims could put them back.
        """
        stored = self._stored
        overrides = decode_overrides(stored)
        in_force = {name: task.limits.overridden(overrides) for name, task in declared.items()}
        for name, limits in in_force.items():
            ops.run(loosen(self._engine, self._in_force.get(name, declared[name].limits), limits))
        self._applied, self._in_force = stored, in_force
        return {
            name: structs.replace(
                declared[name], limit=each.limit, lane_limit=each.lane_limit, lanes=each.lanes
            )
            for name, each in in_force.items()
        }
