"""What an engine must do so that operators can see and steer lanes and limits. Claims apply the limits themselves."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from treadle.engines.ops import Op


class LaneBacklog(Struct, array_like=True, gc=False):
    """The pending jobs of one lane in one line: how many there are, and the key of the next to run."""

    line: str
    lane: str
    jobs: int
    first: int


class QuotaUse(Struct, array_like=True, gc=False):
    """How many jobs hold a quota, how many starts count against it now, and the head of its lane if that is ordered."""

    running: int
    starts: int
    head: int | None


class Lanes(Protocol):
    """The lanes of all lines. A pause is of a lane's name, so it holds that lane in every line."""

    def pause(self, lane: str, duration: int | None) -> Op[None]:
        """Stop claims from a lane for this long, or with None until `resume`. It never shortens a pause."""

    def resume(self, lane: str) -> Op[None]:
        """End a lane's pause, if it has one."""

    def paused(self) -> Op[dict[str, int | None]]:
        """Map each lane that is paused now to the time at which its pause ends."""

    def unpark(self, lanes: Sequence[str]) -> Op[None]:
        """Have claims try these lanes again, whatever they were waiting for. It takes up to MAX_BATCH_JOBS."""

    def backlogs(self, after: LaneBacklog | None) -> Op[list[LaneBacklog]]:
        """Return up to MAX_BATCH_JOBS lanes that have pending jobs, starting after the last one of the page before."""

    def oldest_without_lane(self, line: str) -> Op[int | None]:
        """Return the key of the line's oldest pending job that has no lane."""

    def use_of(self, quotas: Sequence[str]) -> Op[list[QuotaUse]]:
        """Return the use of each of up to MAX_BATCH_JOBS quotas."""

    def shorten_starts(self, quotas: Sequence[str], by: int, longest: int) -> Op[None]:
        """Make the starts of up to MAX_BATCH_JOBS quotas fit a period that has become shorter `by` this much.

        Only those change that would count for longer than `longest` from now, and none does afterwards.
        So the call can be repeated.
        """
