"""What a store must do for priority queues: sets of items, ordered by priority and then by their bytes."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from treadle.engines.ops import Op

Ranked: TypeAlias = tuple[bytes, float]
"""An item and its priority. Only other Redis clients write priorities that are not whole."""


class PriorityQueues(Protocol):
    def names(self) -> Op[list[str]]:
        """The queues that have items, staged ones included."""

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        """Add those that are not there yet; returns how many."""

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        """Remove one piece: the first `count` items, or fewer if they reach MAX_BATCH_BYTES sooner."""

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
        """Read one piece, which ends as that of `pop` does.

        `after` is the item before `offset`, if the caller has it. An engine may start from either.
        If `ranked` is false, the caller does not need the priorities, so an engine may give 0 for each.
        """

    def count(self, name: str, low: float, high: float) -> Op[int]: ...

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        """The batch that is on its way to become jobs, and its number, which is above all earlier ones.

        If there is none yet, those of `items` that are still in the queue leave it and become the batch.
        """

    def unstage(self, name: str, number: int) -> Op[None]:
        """Forget the batch, if it is still this one."""
