"""New jobs that go to the store in one write."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from msgspec import Struct

from treadle.client.inserts import insert, insert_plain
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Group, Placement


class Chunk(Struct):
    placements: list[Placement] = []
    bodies: list[bytes] = []

    def groups(self) -> list[Group]:
        groups: list[Group] = []
        bodies: list[bytes] = []
        open_group = None
        for placement, body in zip(self.placements, self.bodies, strict=True):
            if placement is not open_group and placement != open_group:
                groups.append(Group(placement, bodies := []))
                open_group = None if placement.single else placement
            bodies.append(body)
        return groups

    def store(self, engine: Engine) -> Op[tuple[Sequence[int], list[bool]]]:
        """Each job's key, and whether it is new."""
        alike = self.placements.count(self.placements[0]) == len(self.placements)
        if all(placement.plain for placement in (self.placements[:1] if alike else self.placements)):
            first = yield from insert_plain(engine, self.placements, self.bodies)
            return range(first, first + len(self.bodies)), [True] * len(self.bodies)
        keys, created, groups = list[int](), list[bool](), self.groups()
        for group, inserted in zip(groups, (yield from insert(engine, groups)), strict=True):
            keys += range(inserted.key, inserted.key + len(group.bodies))
            created += repeat(inserted.created, len(group.bodies))
        return keys, created


def in_chunks(calls: Iterable[tuple[Placement, bytes]]) -> Iterator[Chunk]:
    """Each job that a job waits for is as much work for the store as a job, and counts as one."""
    chunk, jobs, size = Chunk(), 0, 0
    for placement, body in calls:
        chunk.placements.append(placement)
        chunk.bodies.append(body)
        jobs, size = jobs + 1 + len(placement.after), size + len(body)
        if jobs >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
            yield chunk
            chunk, jobs, size = Chunk(), 0, 0
    if jobs:
        yield chunk
