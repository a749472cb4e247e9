"""What a stream can yield besides its items."""

from typing import Any

from msgspec import Struct


class Checkpoint(Struct, frozen=True, gc=False):
    """Where to resume, stored in one step with the items before it.

    With `wait`, the generator goes on only once that is done, so that it can then acknowledge them.
    """

    cursor: Any
    wait: bool = False


class Malformed(Struct, frozen=True):
    """Something that should have been an item. It is kept as a failed job."""

    data: Any
    reason: str
