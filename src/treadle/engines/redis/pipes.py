"""Pipes in Redis, as RPipe keeps them. `prefixes.py` has the key map.

RPipe has no index of ids, so they are found by SCAN, which also finds those that it wrote.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.pipes import MAX_MEMBER_BYTES, MAX_MEMBERS, Claim, Merged, Offer, PipeRef, Pipes
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS
from treadle.engines.redis.commands import MAX_STRIDE, evaluate, for_each, query, scan_command
from treadle.engines.redis.prefixes import STAGED, KeyPrefixes
from treadle.engines.redis.wire import Wire

_SETTINGS = b"treadle|pipes"
_LIMITS = (MAX_MEMBERS, MAX_MEMBER_BYTES)


class RedisPipes(Pipes):
    def __init__(self, wire: Wire, prefixes: KeyPrefixes) -> None:
        self._wire = wire
        self._prefixes = prefixes

    def settings(self) -> Op[list[str]]:
        found = yield from for_each(
            self._wire, [(b"HVALS", prefix + _SETTINGS) for prefix in self._prefixes.all]
        )
        return [settings.decode() for settings in chain.from_iterable(found)]

    def forget(self, pipe: PipeRef) -> Op[None]:
        return self._on_claims("structures/pipe/forget", pipe, [_SETTINGS.decode()])

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        keys = self._keys(pipe, [_SETTINGS.decode(), *members])
        sizes = map(len, members.values())
        joined = chain.from_iterable(members.values())
        return evaluate(
            self._wire, "structures/pipe/add", keys, pipe.identity, pipe.settings, *sizes, *joined
        )

    def read(
        self, pipe: PipeRef, keys: Sequence[str], cursor: bytes | None, most: int, most_bytes: int
    ) -> Op[tuple[list[list[bytes]], bytes | None]]:
        names = self._keys(pipe, keys)
        found, cursor = yield from query(
            self._wire, "structures/pipe/read", names, cursor or b"0", most, most_bytes
        )
        return found, None if cursor == b"0" else cursor

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes] | None]:
        return evaluate(self._wire, "structures/pipe/move", self._keys(pipe, [source, target]), *_LIMITS)

    def move_piece(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        keys = self._keys(pipe, [source, target])
        return evaluate(self._wire, "structures/pipe/move_piece", keys, MAX_BATCH_JOBS, MAX_BATCH_BYTES)

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[Merged]:
        keys = self._keys(pipe, [target, *sources])
        held = yield from evaluate(self._wire, "structures/pipe/merge", keys, *_LIMITS, MAX_BATCH_BYTES)
        return Merged(held is not None, held if isinstance(held, list) else None)

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        def clear_some(names: Sequence[bytes]) -> Op[tuple[int, int]]:
            return evaluate(self._wire, "structures/pipe/clear", names, MAX_BATCH_BYTES)

        return any((yield from piece_by_piece(self._keys(pipe, keys), clear_some)))

    def scan(self, pipe: PipeRef, prefix: str, cursor: str | None) -> Op[tuple[list[str], str | None]]:
        base, start = self._keys(pipe, ["", prefix])
        command = (*scan_command(start, int(cursor or 0), MAX_STRIDE), b"TYPE", b"set")
        following, names = yield from self._wire.call(start, command)
        keys = [name[len(base) :].decode(errors="surrogateescape") for name in names]
        return keys, None if following == b"0" else following.decode()

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        return for_each(self._wire, [(b"SCARD", key) for key in self._keys(pipe, keys)])

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[tuple[int, list[str]] | None]:
        keys = [key for offer in offers for key in (offer.source, offer.target)]
        words = chain.from_iterable((offer.id, len(offer.members), *offer.members) for offer in offers)
        staged = yield from self._on_claims("structures/pipe/stage", pipe, keys, *words)
        return staged and (staged[0], [id.decode() for id in staged[1]])

    def unstage(self, pipe: PipeRef, number: int, first_job: int) -> Op[None]:
        return self._on_claims("structures/pipe/unstage", pipe, [], number, first_job)

    def claims(self, pipe: PipeRef) -> Op[list[Claim]]:
        key, found, cursor = self._claim_keys(pipe)[0], dict[bytes, bytes](), b"0"
        while True:
            cursor, words = yield from self._wire.call(key, (b"HSCAN", key, cursor, b"COUNT", MAX_STRIDE))
            found.update(zip(words[::2], words[1::2], strict=True))
            if cursor == b"0":
                parts = ((id.decode(), claim.split()) for id, claim in found.items())
                return [Claim(id, int(number), int(job) or None) for id, (number, job) in parts]

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        return self._on_claims("structures/pipe/claimed", pipe, [], MAX_BATCH_BYTES, *ids)

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        return self._on_claims("structures/pipe/settle", pipe, [source, target], id, number)

    def _keys(self, pipe: PipeRef, keys: Iterable[str]) -> list[bytes]:
        prefix = self._prefixes.of(pipe.name.encode())
        return [prefix + key.encode("utf-8", "surrogateescape") for key in keys]

    def _claim_keys(self, pipe: PipeRef) -> list[bytes]:
        return self._keys(
            pipe, [f"treadle|claims|{pipe.identity}", f"treadle|claimed|{pipe.identity}", STAGED.decode()]
        )

    def _on_claims(self, script: str, pipe: PipeRef, keys: Sequence[str], *args: Any) -> Op[Any]:
        """Run a script that includes `pipe_claims`. Each is safe to repeat."""
        names = [*self._claim_keys(pipe), *self._keys(pipe, keys)]
        return evaluate(self._wire, script, names, pipe.identity, *args, resend=True)
