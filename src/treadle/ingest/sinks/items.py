"""Checks the batch that a sink is given."""

from collections.abc import Iterable, Mapping
from typing import Any

from treadle.model.errors import InvalidArguments


def checked_items(items: Iterable[Any]) -> Iterable[Any]:
    """Refuse one item in place of a batch. Iterating over it would write only its keys or its characters."""
    if isinstance(items, Mapping | str | bytes):
        raise InvalidArguments(
            f"A sink writes a list of items, not one {type(items).__name__}. Put the item in a list."
        )
    return items
