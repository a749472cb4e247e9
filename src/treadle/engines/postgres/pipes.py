"""Pipes in PostgreSQL. Each method calls one function from `sql/pipes.sql`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice

from treadle.engines.ops import Op
from treadle.engines.pipes import Batch, Claim, Merged, Offer, PipeRef, page_of_members
from treadle.engines.postgres.arguments import blobs, numbers, texts
from treadle.engines.postgres.keyspace import page_of_keys
from treadle.engines.postgres.wire import Wire
from treadle.engines.records import MAX_BATCH_JOBS


class PostgresPipes:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def settings(self) -> Op[list[str]]:
        return list((yield from self._wire.read("read_pipes"))[0])

    def forget(self, pipe: PipeRef) -> Op[None]:
        while not (yield from self._wire.write("forget_pipe", pipe.identity))[0]:
            pass

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        packed = texts(members), *in_groups(members.values())
        return int((yield from self._wire.write("add_members", pipe.identity, pipe.settings, *packed))[0])

    def read(
        self, pipe: PipeRef, keys: Sequence[str], cursor: bytes | None, most: int, most_bytes: int
    ) -> Op[tuple[list[list[bytes]], bytes | None]]:
        """The cursor is the last member that was read."""
        positions, members = yield from self._wire.read("read_members", texts(keys), cursor, most, most_bytes)
        return page_of_members(len(keys), positions, members, most, most_bytes)

    def scan(self, pipe: PipeRef, prefix: str, cursor: str | None) -> Op[tuple[list[str], str | None]]:
        _, found = yield from self._wire.read("scan_members", prefix, cursor)
        return page_of_keys(found, prefix, MAX_BATCH_JOBS)

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        return list((yield from self._wire.read("count_members", texts(keys)))[0])

    def move(self, pipe: PipeRef, source: str, target: str, *, whole: bool) -> Op[tuple[list[bytes], bool]]:
        more, moved = yield from self._wire.write("move_members", source, target, whole)
        return moved, more

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        is_listed, held = yield from self._wire.write("merge_members", target, texts(sources))
        return Merged(is_listed is not None, held if is_listed else None)

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        (held_any, more), _ = yield from self._wire.write("clear_members", texts(keys))
        while more:
            (_, more), _ = yield from self._wire.write("clear_members", texts(keys))
        return bool(held_any)

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[Batch | None]:
        if offers:
            ids, sources, targets, members = zip(*offers, strict=True)
            packed = texts(ids), texts(sources), texts(targets), *in_groups(members)
            batch, found = yield from self._wire.write("stage_offers", pipe.identity, *packed)
        else:
            batch, found = yield from self._wire.read("read_staged_claims", pipe.identity)
        return Batch(batch[0], dict(_claimed(found, batch[1]))) if batch else None

    def unstage(self, pipe: PipeRef, number: int, jobs: Mapping[str, int]) -> Op[None]:
        yield from self._wire.write(
            "unstage_offers", pipe.identity, number, texts(jobs), numbers([*jobs.values()])
        )

    def claims(
        self, pipe: PipeRef, cursor: str | None, *, with_members: bool
    ) -> Op[tuple[list[Claim], str | None]]:
        """The cursor is the last id that was read."""
        rows, found = yield from self._wire.read("read_claims", pipe.identity, cursor, with_members)
        claimed = _claimed(found, (count for *_, count in rows))
        claims = [
            Claim(id, number, job, held) for (number, job, _), (id, held) in zip(rows, claimed, strict=True)
        ]
        return claims, claims[-1].id if claims else None

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        yield from self._wire.write("settle_claim", pipe.identity, id, number, source, target)


def in_groups(groups: Iterable[Sequence[bytes]]) -> tuple[bytes, bytes]:
    """Pack lists of members as two arguments: where each list ends, and all of their members."""
    groups = list(groups)
    return numbers(list(accumulate(map(len, groups)))), blobs(list(chain.from_iterable(groups)))


def _claimed(found: list[bytes], counts: Iterable[int]) -> Iterator[tuple[str, list[bytes]]]:
    """Split blobs that hold each claim's id and then its members, given how many members each claim has."""
    rest = iter(found)
    return ((next(rest).decode(), list(islice(rest, count))) for count in counts)
