"""What an engine must do to group failed jobs by their cause."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from treadle.engines.ops import Op


class FailureTally(Struct, array_like=True, gc=False):
    """The failed jobs of one group: how many there are, when the first and the last failed, and the last one's key."""

    group: str
    jobs: int
    first: int
    last: int
    sample: int


class Filing(Struct, array_like=True, gc=False):
    """Says that a job belongs to a group, and when it failed."""

    key: int
    group: str
    time: int


class Failures(Protocol):
    """An index of the failed jobs, whose cost to read does not grow with their number.

    A job joins a group when it fails, and leaves it when it is retried or deleted. The group's name is the job's task,
    a tab, and the `failure` of its `Settlement`. That last part is empty for a job that failed because a parent did.
    Failed jobs that were imported, or stored by format 1, are in no group until `file` is called for them.
    """

    def tallies(self) -> Op[tuple[list[FailureTally], int]]:
        """Return each group that has jobs, and the number of all failed jobs at that same moment."""

    def keys(self, group: str, offset: int, limit: int) -> Op[list[int]]:
        """Return a page of a group's jobs, starting with the one that failed last."""

    def file(self, filings: Sequence[Filing]) -> Op[None]:
        """Add those of up to MAX_BATCH_JOBS jobs that are failed and in no group. It works on a full store."""
