"""Works out where the links of a pager lead. The macros `pager` and `paged` draw the result."""

from typing import TypeAlias

from msgspec import Struct

PAGE_SIZE = 50

Step: TypeAlias = dict[str, object] | None
"""The changes to the query string that lead to another page, or None if there is no such page."""


class Pager(Struct):
    """Which part of a list is shown, in words, and how to reach the other parts."""

    summary: str
    first: Step = None
    previous: Step = None
    next: Step = None
    last: Step = None

    @property
    def steps(self) -> dict[str, Step]:
        return {"First": self.first, "Previous": self.previous, "Next": self.next, "Last": self.last}

    @property
    def is_needed(self) -> bool:
        return any(self.steps.values())


def by_offset(offset: int, total: int, field: str = "offset") -> Pager:
    """Page through a list whose length is known. `field` is the query's field that holds the offset."""
    last = max(total - 1, 0) // PAGE_SIZE * PAGE_SIZE
    if offset and offset >= total:
        return Pager("This is past the end.", first={field: 0}, last={field: last})
    end = min(offset + PAGE_SIZE, total)
    pager = Pager(f"{offset + 1:,}\N{EN DASH}{end:,} of {total:,}")
    if offset:
        pager.first, pager.previous = {field: 0}, {field: max(offset - PAGE_SIZE, 0)}
    if end < total:
        pager.next, pager.last = {field: end}, {field: last}
    return pager


def by_cursor(summary: str, cursor: str | None, following: str | None) -> Pager:
    """Page through a list that can only be read forwards, from the query's field `cursor`."""
    return Pager(
        summary, first={"cursor": None} if cursor else None, next={"cursor": following} if following else None
    )
