"""Pipes in SQLite. Each method is one statement from `sql/collections.sql`, or one procedure."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import chain, islice, pairwise

from msgspec import json

from treadle.engines.bounds import is_full, page_by_page
from treadle.engines.ops import Op, Sleep
from treadle.engines.pipes import MAX_MEMBER_BYTES, MAX_MEMBERS, Claim, Merged, Offer, PipeRef, Pipes
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS
from treadle.engines.sqlite.batches import spans
from treadle.engines.sqlite.bounds import BoundedStatements, unjoin
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import as_json, from_hex, to_hex

_LIMITS = (MAX_MEMBERS, MAX_MEMBER_BYTES)
_GAP = 0.001  # between the pieces of a long change, for other writers, which poll for the lock


class SQLitePipes(Pipes):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statements = BoundedStatements(database, "collections")

    def settings(self) -> Op[list[str]]:
        return json.decode((yield self._statements.read("pipe_settings")), type=list[str])

    def forget(self, pipe: PipeRef) -> Op[None]:
        while (yield self._statements.change("forget_claims", pipe.identity, MAX_BATCH_JOBS)):
            yield Sleep(_GAP)
        yield self._statements.call("forget_pipe", pipe.identity)

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        keys = sorted(members)  # so that each page is written once
        blobs = list(chain.from_iterable(map(members.__getitem__, keys)))
        yield from self._database.check_room(sum(map(len, blobs)))
        where = iter(spans(blobs))
        sets = as_json({key: list(islice(where, len(members[key]))) for key in keys})
        added: int = yield self._statements.call(
            "add_members", pipe.identity, pipe.settings, sets, b"".join(blobs), answer=["counted"]
        )
        return added

    def read(
        self, pipe: PipeRef, keys: Sequence[str], cursor: bytes | None, most: int, most_bytes: int
    ) -> Op[tuple[list[list[bytes]], bytes | None]]:
        """The cursor is the last member that was read."""
        after = "" if cursor is None else cursor
        owners, *found = yield self._statements.read("members", as_json(keys), after, most, most_bytes)
        positions, members = json.decode(owners), unjoin(*found)
        more = is_full(list(map(len, members)), most, most_bytes)
        reached = positions[-1] + 1 if more else len(keys)
        starts = [bisect_left(positions, position) for position in range(reached + 1)]
        return [members[start:end] for start, end in pairwise(starts)], members[-1] if more else None

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes] | None]:
        allowed, moved = yield from self._take("move", [source], target, *_LIMITS)
        return None if allowed is None else moved

    def move_piece(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        yield Sleep(_GAP)
        return (yield from self._take("move_piece", [source], target, MAX_BATCH_JOBS, MAX_BATCH_BYTES))[1]

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        listed, held = yield from self._take("merge", sources, target, *_LIMITS)
        return Merged(listed is not None, held if listed else None)

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        values = (as_json(keys), 2 * MAX_BATCH_JOBS, *_LIMITS)
        held_any, more = yield self._statements.change_and_read("clear", *values, answer="cleared")
        while more:
            yield Sleep(_GAP)
            _, more = yield self._statements.change_and_read("clear", *values, answer="cleared")
        return bool(held_any)

    def scan(self, pipe: PipeRef, prefix: str, cursor: str | None) -> Op[tuple[list[str], str | None]]:
        keys = json.decode((yield self._statements.read("keys", prefix, cursor or "", MAX_BATCH_JOBS)))
        return keys, keys[-1] if len(keys) == MAX_BATCH_JOBS else None

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        return json.decode((yield self._statements.read("sizes", as_json(keys))), type=list[int])

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[tuple[int, list[str]] | None]:
        rows = as_json([(offer.id, offer.source, offer.target, to_hex(offer.members)) for offer in offers])
        staged = yield self._statements.call(
            "stage_offers", pipe.identity, rows, answer=["staged", "pipe", pipe.identity]
        )
        return staged and (staged[0], json.decode(staged[1]))

    def unstage(self, pipe: PipeRef, number: int, first_job: int) -> Op[None]:
        yield self._statements.call("unstage_offers", pipe.identity, number, first_job)

    def claims(self, pipe: PipeRef) -> Op[list[Claim]]:
        def read(first: str | None) -> Op[tuple[list[Claim], str | None]]:
            rows = yield self._statements.read("claims", pipe.identity, first or "", MAX_BATCH_JOBS + 1)
            claims = json.decode(rows, type=list[Claim])
            following = claims.pop().id if len(claims) > MAX_BATCH_JOBS else None
            return claims, following

        return list(chain.from_iterable((yield from page_by_page(read))))

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        held = yield self._statements.read("claimed", pipe.identity, as_json(ids), len(ids))
        return list(map(from_hex, json.decode(held)))

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        yield self._statements.call("settle_claim", pipe.identity, id, number, source, target)

    def _take(
        self, statement: str, sources: Sequence[str], target: str, most: int, most_bytes: int
    ) -> Op[tuple[int | None, list[bytes]]]:
        """Gives the procedure's reply, and the members that it left in `taken`."""
        reply, *taken = yield self._statements.change_and_read(
            statement, as_json(sources), target, most, most_bytes, answer="taken"
        )
        return reply, unjoin(*taken)
