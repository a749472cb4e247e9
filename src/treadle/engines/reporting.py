"""What a store must do for the things that workers tell about themselves. None of it is needed to run jobs.

Times and durations are whole microseconds on the store's clock.
"""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from treadle.engines.ops import Op


class Addition(Struct, array_like=True, gc=False):
    """Numbers to add to a row, one by one. The row is kept for `keep` from then."""

    ledger: str
    row: str
    numbers: list[float]
    keep: int


class Ledgers(Protocol):
    """Named rows of counters."""

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        """All or none. A sender numbers its calls, so that one repeated after an error counts once."""

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        """The time, and the rows. Some may be past their time, since only `add` removes them."""
