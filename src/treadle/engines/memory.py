"""Keys and values in a dict, for memory://."""

import math
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import islice
from typing import Concatenate, ParamSpec, TypeVar

from treadle.engines.forks import reset_in_child
from treadle.engines.keyspace import COUNTERS, FOREVER, MISSING, Entry, encode, is_counter
from treadle.engines.ops import Op, run
from treadle.model import limits

P = ParamSpec("P")
T = TypeVar("T")

_SWEEP_EVERY = 1.0
_NO_GIL = "free-threading" in sys.version


def _atomic(
    method: Callable[Concatenate["MemoryKeyspace", P], T],
) -> Callable[Concatenate["MemoryKeyspace", P], Op[T]]:
    """An operation that holds the lock and has nothing to wait for."""

    @wraps(method)
    def operation(self: "MemoryKeyspace", /, *args: P.args, **kwargs: P.kwargs) -> Op[T]:
        yield from ()
        with self._lock:
            try:
                self._guarded = True
                return method(self, *args, **kwargs)
            finally:
                self._guarded = _NO_GIL

    return operation


class MemoryKeyspace:
    """An entry is a value, or a value and its deadline. It never changes, so a read needs no lock."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes | tuple[bytes, float]] = {}
        self._due: defaultdict[int, set[str]] = defaultdict(set)  # keys by the second in which they expire
        self._offset = 0.0
        reset_in_child(self, MemoryKeyspace._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # which only its owner can release
        self._sweeping = False
        self._guarded = _NO_GIL  # whether even a plain write must take the lock

    def read_now(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        if type(entry) is tuple:
            return entry[0] if entry[1] > self._now() else None
        return entry  # type: ignore[return-value]

    def write_now(self, key: str, data: bytes, lifetime: int | None) -> None:
        # The GIL changes hands only at a call or a loop, so nothing comes between this test and its store.
        if not (lifetime or self._due or self._guarded):
            self._entries[key] = data
            return
        with self._lock:
            self._hold(key, data, lifetime)

    @_atomic
    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self.read_now, keys))

    @_atomic
    def write(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._hold(*entry)

    @_atomic
    def lifetimes(self, keys: Sequence[str]) -> list[int]:
        now = self._now()
        deadlines = (self._deadline(key) if key in self._entries else now for key in keys)
        return [
            FOREVER if end is None else math.ceil((end - now) * 1000) if end > now else MISSING
            for end in deadlines
        ]

    @_atomic
    def expire(self, key: str, lifetime: int | None) -> bool:
        if (data := self.read_now(key)) is not None:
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
        if matches := self.read_now(key) == old:
            self._hold(key, new, lifetime)
        return matches

    @_atomic
    def incr(self, key: str, by: int, lifetime: int | None) -> int | None:
        if (data := self.read_now(key)) is None:
            self._hold(key, encode(by), lifetime)
            return by
        if not is_counter(data) or (total := int(data) + by) not in COUNTERS:
            return None
        deadline = self._deadline(key)
        self._entries[key] = (encode(total), deadline) if deadline else encode(total)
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
        return self.read_now(key) is not None

    def _deadline(self, key: str) -> float | None:
        entry = self._entries.get(key)
        return entry[1] if isinstance(entry, tuple) else None

    def _hold(self, key: str, data: bytes, lifetime: int | None) -> None:
        self._unschedule(key)
        self._entries[key] = (data, self._schedule(key, lifetime)) if lifetime else data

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
        if deadline := self._deadline(key):
            self._due[second := int(deadline)].discard(key)
            if not self._due[second]:
                del self._due[second]

    def _sweep(self) -> None:
        now = int(self._now())
        for second in [second for second in self._due if second < now]:
            for key in self._due.pop(second):
                del self._entries[key]

    @_atomic
    def sweep(self) -> bool:
        """Drop expired keys. False once no key is left to expire."""
        self._sweep()
        self._sweeping = bool(self._due)
        return self._sweeping


def _keep_sweeping(reference: "weakref.ref[MemoryKeyspace]") -> None:
    """It holds the keys only while it sweeps, so that they can be freed with their app."""
    while (keyspace := reference()) and run(keyspace.sweep()):
        del keyspace
        time.sleep(_SWEEP_EVERY)
