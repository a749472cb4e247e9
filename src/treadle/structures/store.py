"""The key-value store."""

import math
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping, Sequence
from gc import get_referents
from typing import Any

from msgspec import DecodeError, Struct, msgpack

from treadle.client.client import Client
from treadle.codec.values import FEW, SCALARS, pack
from treadle.engines.bounds import in_pieces, piece_by_piece
from treadle.engines.keyspace import COUNTERS, MISSING, Space, decode, encode, find_keys
from treadle.engines.ops import Op, arun, twins
from treadle.engines.protocol import Engine
from treadle.model import limits
from treadle.model.errors import InvalidOption, WrongType
from treadle.model.limits import MAX_NAME_BYTES, MAX_VALUE_BYTES, Duration
from treadle.structures import text
from treadle.structures.globs import Glob

MAX_PAGE = 10_000
# `set_many` keeps at most this much of its encoded values while it checks the rest.
_MAX_HELD_BYTES = 32 * 2**20
_PAGE_SECONDS = 0.03
_MAX_STRIDE = 20_000
_MAX_CARRIED = 4


class KeyPage(Struct, frozen=True):
    """Some keys, and the cursor for the next page. Only a cursor of None means that there are no more."""

    keys: list[str]
    cursor: str | None


class Store:
    """A key-value store that all of an app's processes share. It is `app.store`.

    Values are copied in and out, and come back equal and of the same type.
    """

    def __init__(self, client: Client, space: Space = "store") -> None:
        self._space = space
        self._follow(client.engine)
        client.on_bind.append(self._follow)

    def _follow(self, engine: Engine) -> None:
        self._address, self._keyspace = engine.address, engine.keyspaces[self._space]

    def __repr__(self) -> str:
        return f"<Store on {self._address}>"

    # In memory, each function call adds a tenth to a `get` or a `set`. So they check the usual key, and encode the
    # usual value, without calling the helpers that the other methods use.

    def get(self, key: str, default: Any = None) -> Any:
        """Return the key's value, or `default` if the key is missing or has expired."""
        if not (type(key) is str and key and key.isascii() and len(key) <= MAX_NAME_BYTES):
            key = _checked(key)
        data = self._keyspace.read_now(key)
        return default if data is None else decode(data)

    async def aget(self, key: str, default: Any = None) -> Any:
        """The asyncio form of `get`: return the key's value, or `default`."""
        (data,) = await arun(self._keyspace.read([_checked(key)]))
        return default if data is None else decode(data)

    def set(self, key: str, value: Any, ttl: Duration | None = None) -> None:
        """Store a value that expires after `ttl`. With no `ttl` it never expires, even if the key had a TTL before."""
        if not (type(key) is str and key and key.isascii() and len(key) <= MAX_NAME_BYTES):
            key = _checked(key)
        data = None
        try:
            if type(value) is dict and len(value) <= FEW:
                for part in get_referents(value):
                    if type(part) not in SCALARS:
                        break
                else:
                    data = pack(value)
            elif type(value) is str:
                data = pack(value)
        except (OverflowError, UnicodeEncodeError):
            pass
        if data is None or len(data) > MAX_VALUE_BYTES:
            data = encode(value)
        self._keyspace.write_now(key, data, None if ttl is None else _lifetime(ttl))

    async def aset(self, key: str, value: Any, ttl: Duration | None = None) -> None:
        """The asyncio form of `set`: store a value that expires after `ttl`, or never."""
        await arun(self._keyspace.write([(_checked(key), encode(value), _lifetime(ttl))]))

    def _get_many(self, keys: Iterable[str]) -> Op[dict[str, Any]]:
        """Return a dict of the values of those keys that exist."""
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            raise limits.refuse("keys", "a collection of keys", keys)
        found: dict[str, Any] = {}

        def read(offered: Sequence[str]) -> Op[tuple[int, None]]:
            stored = yield from self._keyspace.read(offered)
            found.update({key: decode(data) for key, data in zip(offered, stored, strict=False) if data})
            return len(stored), None

        yield from piece_by_piece(list(map(_checked, keys)), read)
        return found

    def _set_many(self, values: Mapping[str, Any], ttl: Duration | None = None) -> Op[None]:
        """Store many values. All are checked before any is written, but they are not written as one."""
        if not isinstance(values, Mapping):
            raise limits.refuse("values", "a mapping of keys to values", values)
        lifetime = _lifetime(ttl)
        encoded, sizes, total = [], [], 0
        for key, value in values.items():
            sizes.append(size := len(data := encode(value)))
            total += size
            encoded.append((_checked(key), data if total <= _MAX_HELD_BYTES else b"", lifetime))
        originals = iter(values.values())
        for piece in in_pieces(encoded, sizes):
            if total > _MAX_HELD_BYTES:
                # Each value is encoded again now, so that memory never holds a copy of them all.
                piece[:] = [(key, encode(next(originals)), lifetime) for key, _, _ in piece]
            yield from self._keyspace.write(piece)

    def _exists(self, key: str) -> Op[bool]:
        """Return whether the key has a value that has not expired."""
        return (yield from self._ttl(key)) != MISSING

    def _delete(self, key: str) -> Op[bool]:
        """Remove a key. False if it was missing."""
        return self._keyspace.delete([_checked(key)])

    def _ttl(self, key: str) -> Op[int]:
        """Return the seconds that a key has left, rounded up.

        It is -1 if the key never expires, and -2 if it is missing.
        """
        (left,) = yield from self._keyspace.lifetimes([_checked(key)])
        return left if left < 0 else math.ceil(left / 1000)

    def _expire(self, key: str, ttl: Duration | None) -> Op[bool]:
        """Give a key a new TTL, or with None take its TTL away. False if it is missing."""
        return self._keyspace.expire(_checked(key), _lifetime(ttl))

    def _add(self, key: str, value: Any, ttl: Duration | None = None) -> Op[bool]:
        """Store a value only if the key is missing. True if it did."""
        return self._keyspace.swap(_checked(key), None, encode(value), _lifetime(ttl))

    def _compare_and_set(self, key: str, expected: Any, value: Any, ttl: Duration | None = None) -> Op[bool]:
        """Store a value only if the key now holds `expected`, and return whether it did. A missing key holds None."""
        key, new, lifetime, wanted = _checked(key), encode(value), _lifetime(ttl), encode(expected)
        while True:
            (old,) = yield from self._keyspace.read([key])
            # Equal values can differ in their bytes, as dicts in another order do, and NaN equals nothing.
            if old != wanted and (old and decode(old)) != expected:
                return False
            if (yield from self._keyspace.swap(key, old, new, lifetime)):
                return True

    def _incr(self, key: str, by: int = 1, ttl: Duration | None = None) -> Op[int]:
        """Add to a 64-bit whole number, and return the sum. A missing key starts at 0 and gets `ttl`."""
        by = limits.whole("by", by, COUNTERS[0], COUNTERS[-1])
        total = yield from self._keyspace.incr(_checked(key), by, _lifetime(ttl))
        if total is None:
            raise WrongType(
                f"{key!r} does not hold a whole number, or adding {by} would take it past 64 bits."
            )
        return total

    def _keys(self, pattern: str = "*") -> Op[list[str]]:
        """Return every key that matches a glob pattern, sorted."""
        glob = Glob(pattern)
        found = yield from find_keys(
            self._keyspace, glob.prefix, lambda keys: glob.select(text.readable(keys))
        )
        return sorted(dict.fromkeys(found))

    def _scan(self, pattern: str = "*", cursor: str | None = None, limit: int = 100) -> Op[KeyPage]:
        """Return up to `limit` keys that match, in a few hundredths of a second however large the store is.

        A page may be short, or empty, and not be the last. A key that exists throughout is on some page.
        """
        glob, stride = Glob(pattern), limits.whole("limit", limit, 1, MAX_PAGE)
        position, found = _read_cursor(cursor)
        deadline = time.monotonic() + _PAGE_SECONDS
        while position is not None and len(found) < limit:
            keys, following = yield from self._keyspace.scan(glob.prefix, position, stride)
            keys = list(glob.select(text.readable(keys)))
            # Redis may give more keys than were asked for. The cursor carries a few of those to the next page. If
            # there are more than that, the same position is read again with a shorter stride.
            if len(found) + len(keys) > limit + _MAX_CARRIED and stride > 1:
                stride = max(1, min(stride // 2, stride * (limit - len(found)) // len(keys)))
                continue
            found, position, stride = found + keys, following, min(8 * stride, _MAX_STRIDE)
            if time.monotonic() > deadline:
                break
        rest = (position, found[limit:])
        more = position is not None or len(found) > limit
        return KeyPage(
            sorted(found[:limit]), urlsafe_b64encode(msgpack.encode(rest)).decode() if more else None
        )

    def _size(self) -> Op[int]:
        """Return the number of keys. On Redis they are counted by a scan."""
        return self._keyspace.size()

    def _flush(self) -> Op[None]:
        """Remove this namespace's keys. Jobs, priority queues and pipes stay."""
        return self._keyspace.clear()

    get_many, aget_many = twins(_get_many)
    set_many, aset_many = twins(_set_many)
    exists, aexists = twins(_exists)
    delete, adelete = twins(_delete)
    ttl, attl = twins(_ttl)
    expire, aexpire = twins(_expire)
    add, aadd = twins(_add)
    compare_and_set, acompare_and_set = twins(_compare_and_set)
    incr, aincr = twins(_incr)
    keys, akeys = twins(_keys)
    scan, ascan = twins(_scan)
    size, asize = twins(_size)
    flush, aflush = twins(_flush)


def _checked(key: str) -> str:
    """Return a valid key as a plain string. Unlike a name, a key may hold any character."""
    try:
        if isinstance(key, str) and 0 < len(key.encode()) <= MAX_NAME_BYTES:
            return str.__str__(key)
    except UnicodeEncodeError:
        pass
    raise limits.refuse("A key", "non-empty text of at most 1 KiB", key)


def _lifetime(ttl: Duration | None) -> int | None:
    return None if ttl is None else math.ceil(limits.seconds("ttl", ttl, positive=True) * 1000)


def _read_cursor(cursor: str | None) -> tuple[str | None, list[str]]:
    if cursor is None or cursor == "":
        return "", []
    try:
        return msgpack.decode(urlsafe_b64decode(cursor), type=tuple[str | None, list[str]])
    except (ValueError, TypeError, DecodeError):
        raise InvalidOption("The cursor is not one that scan() gave.") from None
