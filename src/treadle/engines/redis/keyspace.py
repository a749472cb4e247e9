"""Keys and values in Redis: plain strings at `{}<namespace>/<space>/<key>`, with the server's own expiry.

A key that starts with `{}` has no hash tag, whatever follows, so keys spread over a cluster's shards.
"""

import re
from collections.abc import Sequence
from typing import Any

from treadle.engines.bounds import in_pieces
from treadle.engines.keyspace import Keyspace, KeyValue, Space, find_keys
from treadle.engines.ops import Op, run
from treadle.engines.records import MAX_BATCH_BYTES
from treadle.engines.redis.commands import evaluate, for_each, query, scan_command
from treadle.engines.redis.wire import Wire
from treadle.model import limits
from treadle.model.errors import WrongType

_FREED_QUICKLY = 16  # Redis frees this many of the largest values in about 10 ms.


class RedisKeyspace(Keyspace):
    def __init__(self, wire: Wire, namespace: str, space: Space) -> None:
        self._wire = wire
        self._prefix = f"{{}}{namespace}/{space}/".encode()

    def read_now(self, key: str) -> bytes | None:
        name = self._prefix + key.encode()
        data: bytes | None = run(self._wire.call(name, (b"GET", name)))
        return data

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        names = list(map(self._name, keys))
        if len(names) > 1 and self._wire.topology.sharded:
            names = next(in_pieces(names, (yield from self._sizes(names))))
        elif len(names) > 1:
            reply: list[bytes | None] | int = yield from query(
                self._wire, "structures/store/read", names, MAX_BATCH_BYTES
            )
            if isinstance(reply, list):
                return reply
            names = names[:reply]
        return (yield from for_each(self._wire, [(b"GET", name) for name in names]))

    def write(self, values: Sequence[KeyValue]) -> Op[None]:
        if len(values) != 1:
            return self._write_many(values)
        ((key, data, lifetime),) = values
        name = self._prefix + key.encode()
        return self._wire.call(name, (b"SET", name, data, *_expiry(lifetime)), writes=True)

    def _write_many(self, values: Sequence[KeyValue]) -> Op[None]:
        named = [(self._prefix + key.encode(), data, lifetime) for key, data, lifetime in values]
        for piece in in_pieces(named, (yield from self._sizes_to_free([name for name, _, _ in named]))):
            if self._wire.topology.sharded or any(lifetime for _, _, lifetime in piece):
                commands = [(b"SET", name, data, *_expiry(lifetime)) for name, data, lifetime in piece]
            else:
                commands = [(b"MSET", *[word for name, data, _ in piece for word in (name, data)])]
            yield from for_each(self._wire, commands, writes=True)

    def delete(self, keys: Sequence[str]) -> Op[bool]:
        if len(keys) == 1:
            return bool((yield from self._once(b"UNLINK", keys[0])))
        names, existed = list(map(self._name, keys)), 0
        for piece in in_pieces(names, (yield from self._sizes_to_free(names))):
            together = [[name] for name in piece] if self._wire.topology.sharded else [piece]
            commands = [(b"UNLINK", *each) for each in together]
            existed += sum((yield from for_each(self._wire, commands, writes=True)))
        return existed > 0

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        lifetimes = yield from for_each(self._wire, [(b"PTTL", self._name(key)) for key in keys])
        return [left or 1 for left in lifetimes]  # A key in its last millisecond still exists.

    def expire(self, key: str, lifetime: int | None) -> Op[bool]:
        found = yield from evaluate(
            self._wire, "structures/store/expire", [self._name(key)], lifetime or "", resend=True
        )
        return bool(found)

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        if old is None:
            return bool((yield from self._once(b"SET", key, new, b"NX", *_expiry(lifetime))))
        args = (old, new, *_expiry(lifetime))
        return bool((yield from evaluate(self._wire, "structures/store/swap", [self._name(key)], *args)))

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        total = yield from evaluate(
            self._wire, "structures/store/incr", [self._name(key)], b"%d" % by, *_expiry(lifetime)
        )
        return None if total is None else int(total)

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        """A position is a shard's number and its SCAN cursor."""
        if not (parts := re.fullmatch(r"(\d{1,5}):(\d{1,20})", position or "0:0")):
            raise limits.refuse("The cursor's position", "one that this store gave", position)
        while not (shards := self._wire.topology.primaries()):
            yield from self._wire.call(self._prefix, (b"PING",))  # The first call discovers the shards.
        shard, cursor = map(int, parts.groups())
        node = shards[shard % len(shards)] if self._wire.topology.sharded else None
        command = scan_command(self._name(prefix), cursor, stride)
        following, names = yield from self._wire.call(self._prefix, command, node=node)
        start = len(self._prefix)
        keys = [name[start:].decode(errors="surrogateescape") for name in names]
        if int(following):
            return keys, f"{shard}:{int(following)}"
        return keys, f"{shard + 1}:0" if shard + 1 < len(shards) else None

    def advance_clock(self, by: int) -> Op[None]:
        """Take so many microseconds off every key's lifetime, for tests, since the server's clock cannot be moved."""
        for key in set((yield from find_keys(self))):
            yield from evaluate(self._wire, "structures/store/age", [self._name(key)], by // 1000)

    def _sizes(self, names: list[bytes]) -> Op[list[int]]:
        if self._wire.topology.sharded:  # On a cluster, one command cannot name keys of different slots.
            return for_each(self._wire, [(b"STRLEN", name) for name in names])
        return query(self._wire, "structures/store/sizes", names)

    def _sizes_to_free(self, names: list[bytes]) -> Op[list[int]]:
        """Return the sizes by which to split a write or a delete of these keys.

        Redis frees a string at once, even for UNLINK, and other clients wait longer the larger the string is.
        """
        if len(names) <= _FREED_QUICKLY:
            return [0] * len(names)
        try:
            return (yield from self._sizes(names))
        except WrongType:  # Another program's key has no such size, but it can still be replaced.
            return [MAX_BATCH_BYTES] * len(names)

    def _name(self, key: str) -> bytes:
        return self._prefix + key.encode("utf-8", "surrogateescape")

    def _once(self, command: bytes, key: str, *args: Any) -> Op[Any]:
        """Send a write that must not be sent again, because a second try would give a different reply."""
        name = self._name(key)
        return self._wire.call(name, (command, name, *args), writes=True, resend=False)


def _expiry(lifetime: int | None) -> tuple[bytes, ...]:
    return (b"PX", b"%d" % lifetime) if lifetime else ()
