"""What a stream can yield besides its items."""

from typing import Any

from msgspec import Struct


class Checkpoint(Struct, frozen=True, gc=False):
    """Yield this from a stream to record the `cursor` that it can resume from.

    The cursor is stored atomically with the items before it. With `wait`, the generator goes on only once they are
    stored, so that it can then acknowledge them to its source.
    """

    cursor: Any
    wait: bool = False


class Malformed(Struct, frozen=True):
    """Yield this from a stream in place of an item that cannot be read. A failed job keeps `data` and `reason`."""

    data: Any
    reason: str
