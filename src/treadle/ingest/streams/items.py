"""What a stream can yield besides its items."""

from typing import Any

from msgspec import Struct


class Checkpoint(Struct, frozen=True, gc=False):
    """A stream yields one to record where it can resume. It is stored atomically with the items before it.

    With `wait`, the generator goes on only once those are stored, so that it can then acknowledge them to its
    source.
    """

    cursor: Any
    wait: bool = False


class Malformed(Struct, frozen=True):
    """A stream yields one in place of an item that it could not read. The data is kept as a failed job."""

    data: Any
    reason: str
