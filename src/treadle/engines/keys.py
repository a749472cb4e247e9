"""How the SQLite and Redis engines choose keys. Nothing outside `engines/` may rely on it.

A job's key is the time when it was stored, moved on just enough to be unique, so a plain job stores no time of its own.
The jobs of one insert have consecutive keys, so the store has to name only the first of each group.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

from msgspec import Struct

from treadle.engines.records import Details, Inserted, NewJobs, Placement


class Group(Struct, gc=False):
    """Neighbouring jobs of an insert that have the same placement."""

    placement: Placement
    bodies: list[bytes]


def in_groups(jobs: NewJobs) -> list[Group]:
    """Group the jobs. One with a custom id or a unique name is alone, since an existing job may stand for it."""
    groups: list[Group] = []
    bodies: list[bytes] = []
    open_group = None
    for placement, body in zip(jobs.placements, jobs.bodies, strict=True):
        if placement is not open_group and placement != open_group:
            groups.append(Group(placement, bodies := []))
            open_group = None if placement.single else placement
        bodies.append(body)
    return groups


def consecutive(first: int, count: int, *, new: bool = True) -> Inserted:
    return Inserted(range(first, first + count), [new] * count)


def from_groups(groups: Sequence[Group], replies: Iterable[tuple[int, int]]) -> Inserted:
    """List every job's key, given each group's first key and whether it is new.

    A batch that a fence kept out has only one reply, with the first key of the whole batch.
    """
    keys, new = list[int](), list[bool]()
    for group, (first, is_new) in zip(groups, replies, strict=False):
        keys += range(first, first + len(group.bodies))
        new += repeat(bool(is_new), len(group.bodies))
    count = sum(len(group.bodies) for group in groups)
    return Inserted(keys, new) if len(keys) == count else consecutive(keys[0], count, new=False)


def created_at(key: int, details: Details | None) -> int:
    """When a job was stored. That is its key, unless the clock had been set back: keys never go back."""
    return (details and details.created) or key


def creation_times(keys: list[int], details: Mapping[int, Details]) -> list[int]:
    return list(map(created_at, keys, map(details.get, keys))) if details else keys
