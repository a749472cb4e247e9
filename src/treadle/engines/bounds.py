"""Splits work on many values into pieces, so that no call holds the store, or fills memory, for long.

Every read, write and delete of many values is bounded here, by count and by bytes. A piece always holds at least
one value, so a value that is larger than the bound still gets through, alone or at the end of its piece.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS

T = TypeVar("T")
A = TypeVar("A")
C = TypeVar("C")


def is_full(sizes: Sequence[int], most: int = MAX_BATCH_JOBS, most_bytes: int = MAX_BATCH_BYTES) -> bool:
    """Whether a piece with values of these sizes has reached a bound, so that the store may hold more."""
    return len(sizes) >= most or sum(sizes) >= most_bytes


def in_pieces(items: list[T], sizes: Iterable[int]) -> Iterator[list[T]]:
    """Split items whose sizes the caller knows, as it does before a write.

    Each piece ends at 1,000 items, or with the one that takes it to 1 MiB.
    """
    before, start = list(accumulate(sizes, initial=0)), 0
    while start < len(items):
        latest_end = min(start + MAX_BATCH_JOBS, len(items))
        end = bisect_left(before, before[start] + MAX_BATCH_BYTES, start, latest_end)
        yield items[start:end]
        start = end


def piece_by_piece(
    items: Sequence[T], handle: Callable[[Sequence[T]], Op[tuple[int, A]]], most: int = MAX_BATCH_JOBS
) -> Op[list[A]]:
    """Work through items whose sizes only the store knows, as in a read or a delete. Returns each call's answer.

    `handle` is offered up to `most` items. It stops after the one that takes it to MAX_BATCH_BYTES, and returns
    how many it has dealt with and its answer for those.
    """
    answers, start, offered = [], 0, most
    while start < len(items):
        handled, answer = yield from handle(items[start : start + offered])
        answers.append(answer)
        start += handled
        # If values are large, the store handles few at a time, and most of a long list would be sent in vain.
        offered = min(most, 4 * handled)
    return answers


def page_by_page(read: Callable[[C | None], Op[tuple[A, C | None]]]) -> Op[list[A]]:
    """Work through items that only the store can list. Returns each call's answer.

    `read` is given None at first, and after that the cursor which it last returned. It returns its answer for one
    bounded page, and the cursor for the next page, or None at the end.
    """
    answers, cursor = [], None
    while True:
        answer, cursor = yield from read(cursor)
        answers.append(answer)
        if cursor is None:
            return answers
