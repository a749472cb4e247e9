"""Pipes in Redis, as RPipe keeps them. `homes.py` has the key map.

RPipe has no index of ids, so they are found by SCAN, which also finds those that it wrote.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from treadle.engines.ops import Op
from treadle.engines.pipes import Claim, Offer, PipeRef
from treadle.engines.redis.commands import MAX_STRIDE, evaluate, for_each, scan_command
from treadle.engines.redis.homes import STAGED, Homes
from treadle.engines.redis.wire import Wire

_SETTINGS = b"treadle|pipes"


class RedisPipes:
    def __init__(self, wire: Wire, homes: Homes) -> None:
        self._wire = wire
        self._homes = homes

    def settings(self) -> Op[list[str]]:
        found = yield from for_each(self._wire, [(b"HVALS", home + _SETTINGS) for home in self._homes.all])
        return [settings.decode() for settings in chain.from_iterable(found)]

    def forget(self, pipe: PipeRef) -> Op[None]:
        return self._on_claims("pipe_forget", pipe, [_SETTINGS.decode()])

    def add(self, pipe: PipeRef, members: Mapping[str, Sequence[bytes]]) -> Op[int]:
        keys = self._keys(pipe, [_SETTINGS.decode(), *members])
        sizes = map(len, members.values())
        joined = chain.from_iterable(members.values())
        return evaluate(self._wire, "pipe_add", keys, pipe.identity, pipe.settings, *sizes, *joined)

    def members(self, pipe: PipeRef, key: str) -> Op[list[bytes]]:
        (name,) = self._keys(pipe, [key])
        return self._wire.call(name, (b"SMEMBERS", name))

    def samples(self, pipe: PipeRef, keys: Sequence[str], most: int) -> Op[list[list[bytes]]]:
        return for_each(self._wire, [(b"SRANDMEMBER", key, most) for key in self._keys(pipe, keys)])

    def move(self, pipe: PipeRef, source: str, target: str) -> Op[list[bytes]]:
        return evaluate(self._wire, "pipe_move", self._keys(pipe, [source, target]))

    def merge(self, pipe: PipeRef, target: str, sources: Sequence[str]) -> Op[list[bytes]]:
        return evaluate(self._wire, "pipe_merge", self._keys(pipe, [target, *sources]))

    def clear(self, pipe: PipeRef, keys: Sequence[str]) -> Op[bool]:
        return bool((yield from evaluate(self._wire, "pipe_clear", self._keys(pipe, keys))))

    def keys(self, pipe: PipeRef, prefix: str) -> Op[set[str]]:
        home, start = self._keys(pipe, ["", prefix])
        found: set[str] = set()
        cursor = b"0"
        while True:
            cursor, names = yield from self._wire.call(
                start, (*scan_command(start, int(cursor), MAX_STRIDE), b"TYPE", b"set")
            )
            found.update([name[len(home) :].decode(errors="replace") for name in names])
            if cursor == b"0":
                return found

    def sizes(self, pipe: PipeRef, keys: Sequence[str]) -> Op[list[int]]:
        return for_each(self._wire, [(b"SCARD", key) for key in self._keys(pipe, keys)])

    def stage(self, pipe: PipeRef, offers: Sequence[Offer]) -> Op[tuple[int, list[str]] | None]:
        keys = [key for offer in offers for key in (offer.source, offer.target)]
        words = chain.from_iterable((offer.id, len(offer.members), *offer.members) for offer in offers)
        staged = yield from self._on_claims("pipe_stage", pipe, keys, *words)
        return staged and (staged[0], [id.decode() for id in staged[1]])

    def unstage(self, pipe: PipeRef, number: int, first_job: int) -> Op[None]:
        return self._on_claims("pipe_unstage", pipe, [], number, first_job)

    def claims(self, pipe: PipeRef) -> Op[list[Claim]]:
        key, found, cursor = self._claim_keys(pipe)[0], dict[bytes, bytes](), b"0"
        while True:
            cursor, words = yield from self._wire.call(key, (b"HSCAN", key, cursor, b"COUNT", MAX_STRIDE))
            found.update(zip(words[::2], words[1::2], strict=True))
            if cursor == b"0":
                parts = ((id.decode(), claim.split()) for id, claim in found.items())
                return [Claim(id, int(number), int(job) or None) for id, (number, job) in parts]

    def claimed(self, pipe: PipeRef, ids: Sequence[str]) -> Op[list[list[bytes]]]:
        return self._on_claims("pipe_claimed", pipe, [], *ids)

    def settle(self, pipe: PipeRef, id: str, number: int, source: str, target: str) -> Op[None]:
        return self._on_claims("pipe_settle", pipe, [source, target], id, number)

    def _keys(self, pipe: PipeRef, keys: Iterable[str]) -> list[bytes]:
        home = self._homes.of(pipe.name.encode())
        return [home + key.encode() for key in keys]

    def _claim_keys(self, pipe: PipeRef) -> list[bytes]:
        return self._keys(
            pipe, [f"treadle|claims|{pipe.identity}", f"treadle|claimed|{pipe.identity}", STAGED.decode()]
        )

    def _on_claims(self, script: str, pipe: PipeRef, keys: Sequence[str], *args: Any) -> Op[Any]:
        """Run a script that includes `pipe_claims`. Each is safe to repeat."""
        names = [*self._claim_keys(pipe), *self._keys(pipe, keys)]
        return evaluate(self._wire, script, names, pipe.identity, *args, resend=True)
