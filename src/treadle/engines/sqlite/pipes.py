"""Pipes in SQLite. Each method is one statement from `sql/collections.sql`, or one procedure."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice

from msgspec import json

from treadle.engines.ops import Op, Sleep
from treadle.engines.pipes import (
    MAX_MEMBER_BYTES,
    MAX_MEMBERS,
    Batch,
    Claim,
    Merged,
    Offer,
    PipeRef,
    page_of_members,
)
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.engines.sqlite.batches import spans, unjoin
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import Statements, as_json, from_hex, to_hex

_LIMITS = (MAX_MEMBERS, MAX_MEMBER_BYTES)
_GAP = 0.001  # Other writers poll for the lock, so a long change pauses for this long between its pieces.


class SQLitePipes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statements = Statements(database, "collections")

    def settings(self) -> Op[list[str]]:
        return json.decode((yield self._statements.read("pipe_settings")), type=list[str])

    def forget(self, pipe: PipeRef) -> Op[None]:
        while (yield self._statements.change("forget_claims", pipe.identity, "", MAX_BATCH_JOBS)):
            yield Sleep(_GAP)
        yield self._statements.call("forget_pipe", pipe.identity)

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        keys = sorted(members)  # In this order, each page of the file is written only once.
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
        return page_of_members(len(keys), positions, members, most, most_bytes)

    def move(self, pipe: PipeRef, source: str, target: str, *, whole: bool) -> Op[tuple[list[bytes], bool]]:
        if not whole:
            yield Sleep(_GAP)
        more, *moved = yield self._statements.change_and_read(
            "move", as_json([source]), target, *_LIMITS, whole, answer="taken"
        )
        return unjoin(*moved), bool(more)

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        listed, *held = yield self._statements.change_and_read(
            "merge", as_json(sources), target, *_LIMITS, answer="taken"
        )
        return Merged(listed is not None, unjoin(*held) if listed else None)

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

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[Batch | None]:
        rows = as_json([(offer.id, offer.source, offer.target, to_hex(offer.members)) for offer in offers])
        answer = ("staged_claims", pipe.identity)
        change = self._statements.call("stage_offers", pipe.identity, rows, answer=answer)
        number, claimed = yield change if offers else self._statements.read(*answer)
        return number and Batch(number, {id: from_hex(members) for id, members in json.decode(claimed)})

    def unstage(self, pipe: PipeRef, number: int, jobs: Mapping[str, int]) -> Op[None]:
        yield self._statements.call("unstage_offers", pipe.identity, number, as_json(list(jobs.items())))

    def claims(
        self, pipe: PipeRef, cursor: str | None, *, with_members: bool
    ) -> Op[tuple[list[Claim], str | None]]:
        """The cursor is the first text that sorts after the last id that was read."""
        rows = yield self._statements.read(
            "claims", pipe.identity, cursor or "", MAX_BATCH_JOBS, with_members
        )
        claims = [
            Claim(id, number, job, from_hex(held) if held else ())
            for id, number, job, held in json.decode(rows)
        ]
        return claims, f"{claims[-1].id}\0" if claims else None

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        yield self._statements.call("settle_claim", pipe.identity, id, number, source, target)
