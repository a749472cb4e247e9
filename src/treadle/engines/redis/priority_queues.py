"""Priority queues in Redis, as rpq keeps them. `prefixes.py` has the key map."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from treadle.engines.ops import Op
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.engines.redis.commands import MAX_STRIDE, evaluate, for_each, query
from treadle.engines.redis.prefixes import STAGED, KeyPrefixes
from treadle.engines.redis.wire import Wire

_NAMES = b"rpq|names"
_PIECE_BYTES = b"%d" % MAX_BATCH_BYTES


class RedisPriorityQueues:
    def __init__(self, wire: Wire, prefixes: KeyPrefixes) -> None:
        self._wire = wire
        self._prefixes = prefixes

    def names(self) -> Op[list[str]]:
        found: set[bytes] = set()
        cursors = {prefix + _NAMES: b"0" for prefix in self._prefixes.all}
        while cursors:
            commands = [(b"SSCAN", key, cursor, b"COUNT", MAX_STRIDE) for key, cursor in cursors.items()]
            pages = dict(zip(cursors, (yield from for_each(self._wire, commands)), strict=True))
            found.update(*[names for _, names in pages.values()])
            cursors = {key: cursor for key, (cursor, _) in pages.items() if cursor != b"0"}
        return [name.decode(errors="surrogateescape") for name in found]

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        return self._script("structures/queue/push", name, *chain.from_iterable(map(reversed, items)))

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        return _words(
            (yield from self._script("structures/queue/pop", name, count, int(descending), _PIECE_BYTES))
        )

    def peek(
        self,
        name: str,
        offset: int,
        count: int,
        descending: bool,
        after: Ranked | None = None,
        *,
        ranked: bool = True,
    ) -> Op[list[Ranked]]:
        key = self._keys(name)[0]
        if count == 1:  # A single item needs no bound, and a plain command is quicker than a script.
            command = b"ZREVRANGE" if descending else b"ZRANGE"
            return _ranked((yield from self._wire.call(key, (command, key, offset, offset, b"WITHSCORES"))))
        args = (name.encode(), count, int(descending), _PIECE_BYTES, offset, int(ranked))
        words = _words((yield from query(self._wire, "structures/queue/peek", self._keys(name), *args)))
        return _ranked(words) if ranked else [(item, 0) for item in words]

    def count(self, name: str, low: float, high: float) -> Op[int]:
        key = self._keys(name)[0]
        return self._wire.call(key, (b"ZCOUNT", key, low, high))

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        staged = yield from self._script("structures/queue/stage", name, *items, resend=True)
        return staged and (staged[0], _ranked(staged[1]))

    def unstage(self, name: str, number: int) -> Op[None]:
        return self._script("structures/queue/unstage", name, number, resend=True)

    def _script(self, script: str, name: str, *args: Any, resend: bool = False) -> Op[Any]:
        """Run a script that changes the queue."""
        return evaluate(self._wire, script, self._keys(name), name.encode(), *args, resend=resend)

    def _keys(self, name: str) -> list[bytes]:
        """The keys that `lua/lib/structures/queue.lua` takes."""
        prefix = self._prefixes.of(encoded := name.encode())
        return [prefix + encoded, prefix + _NAMES, prefix + STAGED]


def _words(reply: list[bytes] | bytes) -> list[bytes]:
    """Return a script's reply as a list. The script joins the list by NUL when it can, which is quicker to send."""
    return reply.split(b"\0") if isinstance(reply, bytes) else reply


def _ranked(words: list[bytes]) -> list[Ranked]:
    """Pair each item with the score that follows it."""
    scores = map(float, words[1::2])
    return [
        (item, int(score) if score.is_integer() else score)
        for item, score in zip(words[::2], scores, strict=True)
    ]
