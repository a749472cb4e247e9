"""Keeps a new job in an ordered lane from overtaking one that was committed earlier, but is still in the outbox."""

from collections.abc import Iterable, Mapping

from treadle.client.relay import Relay
from treadle.engines.ops import Op
from treadle.engines.records import Placement, split_line
from treadle.policy.throttling import TaskLimits


class LaneOrder:
    """Empties the outbox ahead of such jobs. `declared` has the limits of the tasks that this process knows."""

    def __init__(self, relay: Relay | None, declared: Mapping[str, TaskLimits]) -> None:
        self._relay = relay
        self._declared = declared

    def concerns(self, placement: Placement) -> bool:
        """Whether the job might overtake another. The lanes of an unknown task may be ordered too."""
        if not (self._relay and placement.lane):
            return False
        limits = self._declared.get(split_line(placement.line)[1])
        return limits is None or limits.has_ordered_lanes

    def keep(self, placements: Iterable[Placement]) -> Op[None]:
        """Do this just before these jobs are stored."""
        if self._relay and any(self.concerns(each) for each in placements if each.lane):
            yield from self._relay.catch_up()
