"""Pipes in Redis, as RPipe keeps them. `prefixes.py` has the key map.

RPipe has no index of ids, so they are found by SCAN, which also finds those that it wrote.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.pipes import MAX_MEMBER_BYTES, MAX_MEMBERS, Batch, Claim, Merged, Offer, PipeRef
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.engines.redis.commands import MAX_STRIDE, evaluate, for_each, query, scan_command
from treadle.engines.redis.prefixes import STAGED, KeyPrefixes
from treadle.engines.redis.wire import Wire

_SETTINGS = "treadle|pipes"
_LIMITS = (b"%d" % MAX_MEMBERS, b"%d" % MAX_MEMBER_BYTES)


class RedisPipes:
    def __init__(self, wire: Wire, prefixes: KeyPrefixes) -> None:
        self._wire = wire
        self._prefixes = prefixes

    def settings(self) -> Op[list[str]]:
        found = yield from for_each(
            self._wire, [(b"HVALS", prefix + _SETTINGS.encode()) for prefix in self._prefixes.all]
        )
        return [settings.decode() for settings in chain.from_iterable(found)]

    def forget(self, pipe: PipeRef) -> Op[None]:
        return self.on_claims("structures/pipe/forget", pipe, [_SETTINGS])

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        keys = self._keys(pipe, [_SETTINGS, *members])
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

    def move(self, pipe: PipeRef, source: str, target: str, *, whole: bool) -> Op[tuple[list[bytes], bool]]:
        keys, limits = self._keys(pipe, [source, target]), _LIMITS if whole else (0, 0)
        *moved, more = yield from evaluate(self._wire, "structures/pipe/move", keys, *limits)
        return moved, bool(more)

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
        return keys, _next_cursor(following)

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        return for_each(self._wire, [(b"SCARD", key) for key in self._keys(pipe, keys)])

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[Batch | None]:
        keys = [key for offer in offers for key in (offer.source, offer.target)]
        words = chain.from_iterable((offer.id, len(offer.members), *offer.members) for offer in offers)
        staged = yield from self.on_claims("structures/pipe/stage", pipe, keys, *words)
        return staged and Batch(staged[0], dict(zip(map(bytes.decode, staged[1]), staged[2], strict=True)))

    def unstage(self, pipe: PipeRef, number: int, jobs: Mapping[str, int]) -> Op[None]:
        return self.on_claims("structures/pipe/unstage", pipe, [], number, *chain(*jobs.items()))

    def claims(
        self, pipe: PipeRef, cursor: str | None, *, with_members: bool
    ) -> Op[tuple[list[Claim], str | None]]:
        args = (pipe.identity, cursor or 0, int(with_members))
        following, words, members = yield from query(
            self._wire, "structures/pipe/claims", self._claim_keys(pipe), *args
        )
        claims = map(_claim, words[::2], words[1::2], members or repeat(()))
        return list(claims), _next_cursor(following)

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        return self.on_claims("structures/pipe/settle", pipe, [source, target], id, number)

    def _keys(self, pipe: PipeRef, keys: Iterable[str]) -> list[bytes]:
        prefix = self._prefixes.of(pipe.name.encode())
        return [prefix + key.encode("utf-8", "surrogateescape") for key in keys]

    def _claim_keys(self, pipe: PipeRef, *others: str) -> list[bytes]:
        """Return the keys that `lua/lib/structures/pipe_claims.lua` takes, followed by the others."""
        claims, members = f"treadle|claims|{pipe.identity}", f"treadle|claimed|{pipe.identity}"
        return self._keys(pipe, [claims, members, STAGED.decode(), *others])

    def on_claims(self, script: str, pipe: PipeRef, keys: Sequence[str], *args: Any) -> Op[Any]:
        """Run a script that changes the pipe's claims. Each of those is safe to repeat."""
        return evaluate(self._wire, script, self._claim_keys(pipe, *keys), pipe.identity, *args, resend=True)


def _claim(id: bytes, stored: bytes, members: Sequence[bytes]) -> Claim:
    number, job = stored.split()
    return Claim(id.decode(), int(number), int(job) or None, members)


def _next_cursor(following: bytes) -> str | None:
    return None if following == b"0" else following.decode()
