"""What a check of a store found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """The result of one check. A `problem` needs action now, and a `warning` is a risk that may be deliberate."""

    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
