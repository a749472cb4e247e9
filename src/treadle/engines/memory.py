"""Keys and values in a dict, for memory://."""

import math
import sys
import time
import weakref
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, TypeAlias

from treadle.engines.background import Background
from treadle.engines.forks import reset_in_child
from treadle.engines.keyspace import COUNTERS, FOREVER, MISSING, KeyValue, encode, is_counter
from treadle.engines.mutex import Mutex
from treadle.engines.ops import Op
from treadle.engines.records import MICRO
from treadle.model import limits

_Held: TypeAlias = bytes | tuple[bytes, float] | None
"""What a key holds: a value, a value and its deadline, or nothing."""

_SWEEP_EVERY = 1.0
_NO_GIL = "free-threading" in sys.version
_ANYTHING: Any = object()


class MemoryKeyspace:
    """A keyspace that threads and signal handlers can share.

    Every change is one compare-and-set, which is tried again if a thread or a signal handler came first. Python runs
    signal handlers only at calls and loops, so nothing is called while the lock is held, and no handler finds it held.

    No method waits for anything. `yield from ()` only makes each of them an operation.
    """

    def __init__(self) -> None:
        self._keys: dict[str, Any] = {}
        self._due: dict[float, dict[str, None]] = {}  # The keys that expire in each second.
        self._offset = 0.0
        # The sweeper's thread must not keep the keys alive after their app has gone.
        reference = weakref.ref(self)
        self._sweeper = Background(partial(_sweep_later, reference), partial(_has_keys_to_expire, reference))
        reset_in_child(self, MemoryKeyspace._reset)

    def _reset(self) -> None:
        self._lock = Mutex()

    def read_now(self, key: str) -> bytes | None:
        held = self._keys.get(key)
        if type(held) is tuple:
            return held[0] if held[1] > self._now() else None
        return held

    def write_now(self, key: str, data: bytes, lifetime: int | None) -> None:
        # The GIL changes hands only at a call or a loop, so nothing comes between this test and its store.
        if not (lifetime or self._due or _NO_GIL):
            self._keys[key] = data
        else:
            self._replace(key, _ANYTHING, self._to_hold(data, lifetime))

    def read(self, keys: Sequence[str]) -> Op[list[bytes | None]]:
        yield from ()
        return list(map(self.read_now, keys))

    def write(self, values: Sequence[KeyValue]) -> Op[None]:
        yield from ()
        for value in values:
            self.write_now(*value)

    def lifetimes(self, keys: Sequence[str]) -> Op[list[int]]:
        yield from ()
        now = self._now()
        deadlines = (now if held is None else _deadline(held) for held in map(self._keys.get, keys))
        return [
            FOREVER if end is None else math.ceil((end - now) * 1000) if end > now else MISSING
            for end in deadlines
        ]

    def expire(self, key: str, lifetime: int | None) -> Op[bool]:
        yield from ()
        while (data := self._value(held := self._keys.get(key))) is not None:
            if self._replace(key, held, self._to_hold(data, lifetime)):
                return True
        return False

    def delete(self, keys: Sequence[str]) -> Op[bool]:
        yield from ()
        existed = False
        for key in keys:
            while not self._replace(key, held := self._keys.get(key), None):
                pass
            existed |= self._value(held) is not None
        return existed

    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> Op[bool]:
        yield from ()
        while self._value(held := self._keys.get(key)) == old:
            if self._replace(key, held, self._to_hold(new, lifetime)):
                return True
        return False

    def incr(self, key: str, by: int, lifetime: int | None) -> Op[int | None]:
        yield from ()
        while True:
            if (data := self._value(held := self._keys.get(key))) is None:
                total, new = by, self._to_hold(encode(by), lifetime)
            elif not is_counter(data) or (total := int(data) + by) not in COUNTERS:
                return None
            else:
                new = (encode(total), deadline) if (deadline := _deadline(held)) else encode(total)
            if self._replace(key, held, new):
                return total

    def scan(self, prefix: str, position: str, stride: int) -> Op[tuple[list[str], str | None]]:
        """Scan from the newest key to the oldest. A position is the number of older keys that are still unread.

        A deletion can then only bring a key that was read back among the unread, so no key is missed.
        """
        yield from ()
        if position and not position.isdecimal():
            raise limits.refuse("The cursor's position", "one that this store gave", position)
        size, size_when_read = 0, -1
        while size != size_when_read:
            size = len(stored := self._keys)
            unread = min(int(position or size), size)
            # These iterators are lazy. They look at the dict only when they are unpacked, which is under the lock.
            newest_first = chain.from_iterable(map(reversed, [stored]))
            pending: Any = chain(
                map(len, [stored]), islice(newest_first, size - unread, size - unread + stride)
            )
            _ = self._lock.take
            try:
                size_when_read, *keys = pending
            finally:
                self._lock.release()
        found = [key for key in keys if key.startswith(prefix)]
        return list(filter(self.read_now, found) if self._due else found), (
            str(unread - stride) if unread > stride else None
        )

    def size(self) -> Op[int]:
        yield from ()
        self.sweep(including_this_second=True)
        return len(self._keys)

    def clear(self) -> Op[None]:
        yield from ()
        _ = self._lock.take
        try:
            self._keys, self._due = {}, {}
        finally:
            self._lock.release()

    def advance_clock(self, by: int) -> None:
        """Move this keyspace's clock on by so many microseconds, for tests."""
        self._offset += by / MICRO

    def sweep(self, *, including_this_second: bool = False) -> None:
        """Drop expired keys."""
        last = self._now() - (not including_this_second)
        for second, keys in self._due.copy().items():
            for key in keys.copy() if second <= last else ():
                if self._value(held := self._keys.get(key)) is None:
                    self._replace(key, held, None)

    def _replace(self, key: str, expected: _Held, new: Any) -> bool:
        """Make the key hold `new`, if it still holds the very object that is expected. Returns whether it did."""
        _ = self._lock.take
        try:
            stored, due = self._keys, self._due
            held: Any = stored[key] if key in stored else None  # noqa: SIM401 - `get` would be a call
            if held is not expected and expected is not _ANYTHING:
                return False
            if held.__class__ is tuple:
                del due[second := held[1] // 1][key]
                if not due[second]:
                    del due[second]
            if new is not None:
                stored[key] = new
            elif held is not None:
                del stored[key]
            if new.__class__ is not tuple:
                return True
            if (second := new[1] // 1) not in due:
                due[second] = {}
            due[second][key] = None
        finally:
            self._lock.release()
        self._sweeper.start()
        return True

    def _to_hold(self, data: bytes, lifetime: int | None) -> _Held:
        return (data, self._now() + lifetime / 1000) if lifetime else data

    def _value(self, held: _Held) -> bytes | None:
        if isinstance(held, tuple):
            return held[0] if held[1] > self._now() else None
        return held

    def _now(self) -> float:
        return time.time() + self._offset


def _deadline(held: _Held) -> float | None:
    return held[1] if isinstance(held, tuple) else None


def _sweep_later(reference: "weakref.ref[MemoryKeyspace]") -> None:
    time.sleep(_SWEEP_EVERY)
    if keyspace := reference():
        keyspace.sweep()


def _has_keys_to_expire(reference: "weakref.ref[MemoryKeyspace]") -> bool:
    return (keyspace := reference()) is not None and bool(keyspace._due)
