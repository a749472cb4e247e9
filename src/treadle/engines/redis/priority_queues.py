"""Priority queues in Redis, as rpq keeps them. `homes.py` has the key map."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from treadle.engines.ops import Op
from treadle.engines.priority_queues import Ranked
from treadle.engines.redis import scripts
from treadle.engines.redis.commands import for_each
from treadle.engines.redis.homes import STAGED, Homes
from treadle.engines.redis.node import Command
from treadle.engines.redis.scripts import Script
from treadle.engines.redis.wire import Wire

_NAMES = b"rpq|names"


class RedisPriorityQueues:
    def __init__(self, wire: Wire, homes: Homes) -> None:
        self._wire = wire
        self._homes = homes
        self._opening = lru_cache(1024)(self._opening_words)

    def names(self) -> Op[list[str]]:
        found = yield from for_each(self._wire, [(b"SMEMBERS", home + _NAMES) for home in self._homes.all])
        return [name.decode(errors="replace") for name in chain.from_iterable(found)]

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        return self._script("queue_push", name, *chain.from_iterable(map(reversed, items)))

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        items: list[bytes] | bytes = yield from self._script("queue_pop", name, count, int(descending))
        return items.split(b"\0") if isinstance(items, bytes) else items

    def peek(self, name: str, offset: int, count: int, descending: bool) -> Op[list[Ranked]]:
        key, command = self._key(name), b"ZREVRANGE" if descending else b"ZRANGE"
        return _ranked(
            (yield from self._wire.call(key, (command, key, offset, offset + count - 1, b"WITHSCORES")))
        )

    def count(self, name: str, low: float, high: float) -> Op[int]:
        key = self._key(name)
        return self._wire.call(key, (b"ZCOUNT", key, low, high))

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        staged = yield from self._script("queue_stage", name, *items, resend=True)
        return staged and (staged[0], _ranked(staged[1]))

    def unstage(self, name: str, number: int) -> Op[None]:
        return self._script("queue_unstage", name, number, resend=True)

    def _key(self, name: str) -> bytes:
        return self._homes.of(encoded := name.encode()) + encoded

    def _script(self, script: str, name: str, *args: Any, resend: bool = False) -> Op[Any]:
        loaded, key, words = self._opening(script, name)
        return self._wire.call(key, words + args, script=loaded, writes=True, resend=resend)

    def _opening_words(self, script: str, name: str) -> tuple[Script, bytes, Command]:
        loaded, home = scripts.load(script), self._homes.of(encoded := name.encode())
        keys = (home + encoded, home + _NAMES, home + STAGED)
        return loaded, keys[0], (b"EVALSHA", loaded.sha, b"3", *keys, encoded)


def _ranked(words: list[bytes]) -> list[Ranked]:
    scores = map(float, words[1::2])
    return [
        (item, int(score) if score.is_integer() else score)
        for item, score in zip(words[::2], scores, strict=True)
    ]
