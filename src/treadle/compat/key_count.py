"""Counts the keys in the store for statistics that are polled often. On Redis, each count scans the database."""

import time

from treadle.engines.ops import Op
from treadle.structures.store import Store

_QUICK = 0.05
_REST = 100  # A slow count is reused for this many times as long as it took.
_LONGEST_REST = 300


class KeyCount:
    """The number of keys. A slow count is reused for a while, so that counting takes at most 1% of the time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._count = 0
        self._rest = 0.0
        self._counted_at = 0.0

    def read(self) -> Op[int]:
        if (began := time.monotonic()) >= self._counted_at + self._rest:
            self._counted_at = began  # Requests that arrive during a slow count get the previous one.
            self._count = yield from self._store._size()
            took = time.monotonic() - began
            self._rest = 0 if took < _QUICK else min(took * _REST, _LONGEST_REST)
        return self._count
