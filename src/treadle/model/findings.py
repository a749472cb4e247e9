"""What a check of a store found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """A `problem` needs someone now. A `warning` is a risk that may have been chosen."""

    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
