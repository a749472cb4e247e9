"""What an engine must do for priority queues. `structures/priority_queue.py` builds on it.

A queue is a set of items, ordered by priority and then by their bytes. `structures/handover.py` explains how a staged
batch of items becomes jobs, and `bounds.py` explains what a piece is.
"""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from treadle.engines.ops import Op

Ranked: TypeAlias = tuple[bytes, float]
"""An item and its priority. Only other Redis clients write priorities that are not whole."""


class PriorityQueues(Protocol):
    """The priority queues of one namespace. Every change is atomic."""

    def names(self) -> Op[list[str]]:
        """Return the names of the queues that have items or a staged batch."""

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        """Add the items that are not in the queue yet, and return how many that was."""

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        """Remove and return the first `count` items, or fewer if they reach MAX_BATCH_BYTES sooner."""

    def peek(
        self,
        name: str,
        offset: int,
        count: int,
        descending: bool,
        after: Ranked | None = None,
        *,
        ranked: bool = True,
    ) -> Op[list[Ranked]]:
        """Return `count` items from `offset` on, or fewer if they reach MAX_BATCH_BYTES sooner.

        `after` is the item before `offset`, if the caller has it. An engine may start from either.
        If `ranked` is false, the caller does not need the priorities, so an engine may give 0 for each.
        """

    def count(self, name: str, low: float, high: float) -> Op[int]:
        """Return the number of items whose priority is from `low` to `high`, inclusive."""

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        """Return the number and the items of the queue's staged batch. If it has none, first try to make one.

        Those of `items` that are still in the queue leave it and become the batch, under a number above all earlier
        ones. If none of them is still there, there is no batch. With no `items` it only reads, so it
        works on a full store.
        """

    def unstage(self, name: str, number: int) -> Op[None]:
        """Delete the staged batch, if it has this number."""
