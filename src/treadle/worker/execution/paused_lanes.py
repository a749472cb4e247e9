"""The lanes that this worker's own jobs have paused, with `Retry(pause_lane=True)`."""

import logging
from time import monotonic

from treadle.engines import ops
from treadle.engines.lanes import Lanes
from treadle.engines.records import MICRO
from treadle.model.errors import StoreError
from treadle.worker.execution.run import Run

log = logging.getLogger("treadle")

_CLAIM_IN_FLIGHT = 1.0  # For this many seconds, a claim from before the pause may still arrive.
_REMEMBERED_FOR = 60.0


class PausedLanes:
    """The store stops new claims from a paused lane. This stops the jobs that the worker had already claimed."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._claimed_before: dict[str, float] = {}

    def pause(self, lane: str, seconds: float) -> None:
        now = monotonic()
        self._claimed_before[lane] = now + min(seconds, _CLAIM_IN_FLIGHT)
        for other, time in list(self._claimed_before.items()):
            if time < now - _REMEMBERED_FOR:
                self._claimed_before.pop(other, None)
        try:
            ops.run(self._lanes.pause(lane, round(seconds * MICRO)))
        except StoreError as error:
            log.warning("The lane %r could not be paused: %s", lane, error)

    def holds(self, run: Run) -> bool:
        """Whether a job that has not started must go back to the store."""
        return bool(self._claimed_before) and run.claimed_at < self._claimed_before.get(run.lane or "", 0)
