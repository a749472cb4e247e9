"""Applies retention: deletes completed and cancelled jobs once they are past the app's `keep`."""

from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Retention
from treadle.policy.retention import Keep
from treadle.tasks.registry import Registry

_INTERVAL_WHILE_BUSY, _INTERVAL_WHILE_IDLE = MICRO // 4, 5 * MICRO


class Pruner:
    """Prunes soon after any job has finished, and every few seconds in any case."""

    def __init__(self, engine: Engine, registry: Registry, keep: Keep) -> None:
        self.has_more = False  # whether jobs that are past retention remain after the last piece
        self._engine = engine
        self._registry = registry
        self._keep = keep
        self._finished = self._pruned_at = 0

    def is_due(self, finished: int, now: int) -> bool:
        """Whether to prune, given how many jobs the worker has reported in all, and the store's time."""
        interval = _INTERVAL_WHILE_BUSY if finished > self._finished else _INTERVAL_WHILE_IDLE
        return abs(now - self._pruned_at) >= interval

    def prune(self, finished: int, now: int) -> None:
        """Delete one bounded piece."""
        self._finished, self._pruned_at, self.has_more, keep = finished, now, False, self._keep
        keep_after = self._registry.archived_until() if self._registry.archived_until else None
        retention = Retention(round(keep.seconds * MICRO), keep.jobs, keep.bytes, keep_after)
        self.has_more = ops.run(self._engine.prune(retention))
