"""Keys and values in a dict, for memory://."""

import math
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from treadle.engines.forks import reset_in_child
from treadle.engines.keyspace import COUNTERS, FOREVER, MISSING, Entry, decode, encode, is_counter
from treadle.engines.ops import Op
from treadle.model import limits

P = ParamSpec("P")
T = TypeVar("T")

Held: TypeAlias = str | int | bytes
"""Text and counters cannot change, so they may be held as they are. Bytes are an encoded value."""

_ABSENT = (b"", -math.inf)
_SURELY_SMALL = limits.MAX_VALUE_BYTES // 8
_SWEEP_EVERY = 1.0


def _atomic(
    method: Callable[Concatenate["MemoryKeyspace", P], T],
) -> Callable[Concatenate["MemoryKeyspace", P], Op[T]]:
    """An operation that holds the lock and has nothing to wait for."""

    @wraps(method)
    def operation(self: "MemoryKeyspace", /, *args: P.args, **kwargs: P.kwargs) -> Op[T]:
        yield from ()
        with self._lock:
            return method(self, *args, **kwargs)

    return operation


class MemoryKeyspace:
    """A value and its deadline are one immutable entry, so a read needs no lock."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Held, float | None]] = {}
        self._due: defaultdict[int, set[str]] = defaultdict(set)  # keys by the second in which they expire
        self._offset = 0.0
        reset_in_child(self, MemoryKeyspace._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # which only its owner can release
        self._sweeping = False

    def get_now(self, key: str, default: Any) -> Any:
        held, deadline = self._entries.get(key, _ABSENT)
        if deadline is not None and deadline <= self._now():
            return default
        return decode(held) if type(held) is bytes else held

    def set_now(self, key: str, value: Any, lifetime: int | None) -> None:
        kind = type(value)
        if not (len(value) <= _SURELY_SMALL if kind is str else kind is int and -(2**63) <= value < 2**63):
            value = encode(value)
        try:
            self._lock.acquire()  # `with` would add a sixth to the time
            if lifetime or self._due:
                self._hold(key, value, lifetime)
            else:
                self._entries[key] = (value, None)
        finally:
            self._lock.release()

    @_atomic
    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._read, keys))

    @_atomic
    def write(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._hold(*entry)

    @_atomic
    def lifetimes(self, keys: Sequence[str]) -> list[int]:
        now = self._now()
        deadlines = (self._entries.get(key, _ABSENT)[1] for key in keys)
        return [
            FOREVER if end is None else math.ceil((end - now) * 1000) if end > now else MISSING
            for end in deadlines
        ]

    @_atomic
    def expire(self, key: str, lifetime: int | None) -> bool:
        if (data := self._read(key)) is not None:
            self._hold(key, data, lifetime)
        return data is not None

    @_atomic
    def delete(self, key: str) -> bool:
        existed = self._live(key)
        self._unschedule(key)
        self._entries.pop(key, None)
        return existed

    @_atomic
    def swap(self, key: str, old: bytes | None, new: bytes, lifetime: int | None) -> bool:
        if matches := self._read(key) == old:
            self._hold(key, new, lifetime)
        return matches

    @_atomic
    def incr(self, key: str, by: int, lifetime: int | None) -> int | None:
        if (data := self._read(key)) is None:
            self._hold(key, by, lifetime)
            return by
        if not is_counter(data) or (total := int(data) + by) not in COUNTERS:
            return None
        self._entries[key] = (total, self._entries[key][1])
        return total

    @_atomic
    def scan(self, prefix: str, position: str, stride: int) -> tuple[list[str], str | None]:
        """From the newest key to the oldest: a deletion moves keys only towards those yet to be read."""
        if position and not position.isdecimal():
            raise limits.refuse("The cursor's position", "one that this store gave", position)
        size = len(self._entries)
        unread = min(int(position or size), size)
        keys = islice(reversed(self._entries), size - unread, size - unread + stride)
        found = [key for key in keys if key.startswith(prefix)]
        return list(filter(self._live, found) if self._due else found), (
            str(unread - stride) if unread > stride else None
        )

    @_atomic
    def size(self) -> int:
        self._sweep()
        this_second = self._due.get(int(self._now()), ())
        return len(self._entries) - sum(not self._live(key) for key in this_second)

    @_atomic
    def clear(self) -> None:
        self._entries.clear()
        self._due.clear()

    @_atomic
    def advance_clock(self, by: int) -> None:
        self._offset += by / 1e6

    def _live(self, key: str) -> bool:
        entry = self._entries.get(key)
        return entry is not None and (entry[1] is None or entry[1] > self._now())

    def _read(self, key: str) -> bytes | None:
        if not self._live(key):
            return None
        held = self._entries[key][0]
        return held if type(held) is bytes else encode(held)

    def _hold(self, key: str, held: Held, lifetime: int | None) -> None:
        self._unschedule(key)
        self._entries[key] = (held, lifetime and self._schedule(key, lifetime))

    def _now(self) -> float:
        return time.time() + self._offset

    def _schedule(self, key: str, lifetime: int) -> float:
        deadline = self._now() + lifetime / 1000
        self._due[int(deadline)].add(key)
        if not self._sweeping:
            self._sweeping = True
            threading.Thread(
                target=_keep_sweeping, args=(weakref.ref(self),), name="treadle-expiry", daemon=True
            ).start()
        return deadline

    def _unschedule(self, key: str) -> None:
        if (entry := self._entries.get(key)) and entry[1] is not None:
            self._due[second := int(entry[1])].discard(key)
            if not self._due[second]:
                del self._due[second]

    def _sweep(self) -> None:
        now = int(self._now())
        for second in [second for second in self._due if second < now]:
            for key in self._due.pop(second):
                del self._entries[key]

    def sweep(self) -> bool:
        """Drop expired keys. False once no key is left to expire."""
        with self._lock:
            self._sweep()
            self._sweeping = bool(self._due)
            return self._sweeping


def _keep_sweeping(reference: "weakref.ref[MemoryKeyspace]") -> None:
    """It holds the keys only while it sweeps, so that they can be freed with their app."""
    while (keyspace := reference()) and keyspace.sweep():
        del keyspace
        time.sleep(_SWEEP_EVERY)
