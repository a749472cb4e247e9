"""Pipes in SQLite. Each method is one statement from `sql/collections.sql`, or one procedure."""

from collections.abc import Mapping, Sequence

from msgspec import json

from treadle.engines.ops import Op
from treadle.engines.pipes import Claim, Offer, PipeRef
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.statements import Statements, as_json, from_hex, to_hex

_NO_LIMIT = -1


class SQLitePipes:
    def __init__(self, database: Database) -> None:
        self._statements = Statements(database, "collections")

    def settings(self) -> Op[list[str]]:
        return json.decode((yield self._statements.read("pipe_settings")), type=list[str])

    def forget(self, pipe: PipeRef) -> Op[None]:
        yield self._statements.call("forget_pipe", pipe.identity)

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        sets = as_json({key: to_hex(members[key]) for key in sorted(members)})  # so each page is written once
        added: int = yield self._statements.call(
            "add_members", pipe.identity, pipe.settings, sets, answer=["counted"]
        )
        return added

    def members(self, pipe: PipeRef, key: str) -> Op[list[bytes]]:
        return (yield from self.samples(pipe, [key], _NO_LIMIT))[0]

    def samples(self, pipe: PipeRef, keys: Sequence[str], most: int) -> Op[list[list[bytes]]]:
        return list(map(from_hex, json.decode((yield self._statements.read("samples", as_json(keys), most)))))

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        moved = yield self._statements.call("move_members", source, target, answer=["taken"])
        return from_hex(json.decode(moved))

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[list[bytes]]:
        held = yield self._statements.call("merge_members", target, as_json(sources), answer=["taken"])
        return from_hex(json.decode(held))

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        return bool((yield self._statements.change("clear", as_json(keys))))

    def keys(self, pipe: PipeRef, prefix: str) -> Op[set[str]]:
        return json.decode((yield self._statements.read("keys", prefix)), type=set[str])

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
        return json.decode((yield self._statements.read("claims", pipe.identity)), type=list[Claim])

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        held = yield self._statements.read("claimed", pipe.identity, as_json(ids))
        return list(map(from_hex, json.decode(held)))

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        yield self._statements.call("settle_claim", pipe.identity, id, number, source, target)
