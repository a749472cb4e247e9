"""Asks workers to start no job with a tag while it is being cancelled, since such jobs can spread faster than that."""

import secrets
from contextlib import suppress

from treadle.engines.ops import Op
from treadle.engines.primitives import Maps, Put
from treadle.engines.records import MICRO
from treadle.model.errors import StoreFull

_HELD_TAGS = "held tags"
_LIFETIME = 5 * MICRO  # so that a hold ends by itself if its process dies


class TagHold:
    """One caller's hold on a tag. A full store refuses the hold, but then it takes no new jobs either."""

    def __init__(self, maps: Maps, tag: str) -> None:
        self._maps = maps
        self._tag = tag
        self._key: str | None = None

    def renew(self) -> Op[None]:
        self._key = self._key or secrets.token_hex(8)
        with suppress(StoreFull):
            yield from self._maps.write(_HELD_TAGS, self._key, Put(self._tag, _LIFETIME))

    def release(self) -> Op[None]:
        if self._key:
            with suppress(StoreFull):
                yield from self._maps.write(_HELD_TAGS, self._key, None)


def read_held_tags(maps: Maps) -> Op[set[str]]:
    _, entries = yield from maps.read(_HELD_TAGS)
    return {entry.value for entry in entries}
