"""The number of keys, for statistics that are polled. On Redis each count is a scan of the database."""

import time

from treadle.client.client import Client
from treadle.engines.ops import Op

_QUICK = 0.05
_REST = 100  # times as long as the count took
_LONGEST_REST = 300


class KeyCount:
    """A quick count is made afresh each time. A slow one is reused, so that counting takes 1% of the time."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._count = 0
        self._rest = 0.0
        self._counted_at = 0.0

    def read(self) -> Op[int]:
        if (began := time.monotonic()) >= self._counted_at + self._rest:
            self._counted_at = began  # requests that come meanwhile get the last slow count
            self._count = yield from self._client.engine.keyspaces["store"].size()
            took = time.monotonic() - began
            self._rest = 0 if took < _QUICK else min(took * _REST, _LONGEST_REST)
        return self._count
