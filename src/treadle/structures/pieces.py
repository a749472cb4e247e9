"""Cuts large writes into pieces that hold a store only briefly."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TypeVar

from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS

T = TypeVar("T")


def in_pieces(things: list[T], sizes: Iterable[int]) -> Iterator[list[T]]:
    """Each piece ends at 1,000 things, or with the one that takes it to 1 MiB."""
    before, start = list(accumulate(sizes, initial=0)), 0
    while start < len(things):
        end = bisect_left(
            before, before[start] + MAX_BATCH_BYTES, start, min(start + MAX_BATCH_JOBS, len(things))
        )
        yield things[start:end]
        start = end
