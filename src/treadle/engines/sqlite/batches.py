"""A batch goes into a statement, and comes out of one, as JSON beside one joined blob."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from msgspec import structs

from treadle.engines.records import Condition, Group, SaveStep
from treadle.engines.sqlite.statements import as_json


def spans(blobs: list[bytes]) -> list[int]:
    """Where each is once they are joined: `start << 25 | length`."""
    sizes = list(map(len, blobs))
    return [start << 25 | size for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)]


def split(joined: bytes | None, sizes: Iterable[int]) -> list[bytes]:
    joined = joined or b""
    return [joined[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def insert_call(
    groups: Sequence[Group], first_keys: Iterable[int | None], condition: Condition | None
) -> tuple[str, tuple[Any, ...]]:
    """The procedure that stores these groups, and its arguments. One plain group needs the least of them."""
    described, parts, position, start = [], [], 1, 0
    for group, first in zip(groups, first_keys, strict=False):
        placement, count, bodies = group.placement, len(group.bodies), b"".join(group.bodies)
        where = (placement.line, placement.priority, None) if placement.plain else (None, None, placement)
        if len(groups) == 1 and where[0] and not condition:
            values = (1, first, placement.line, placement.priority, count, str(spans(group.bodies)), bodies)
            return "add_plain", values
        described.append((position, first, *where, count, spans(group.bodies), start, len(bodies)))
        parts.append(bodies)
        position, start = position + count, start + len(bodies)
    step_value = None
    if isinstance(condition, SaveStep):
        condition, step_value = structs.replace(condition, value=b""), condition.value
    return "add_groups", (as_json(described), b"".join(parts), as_json(condition), step_value)
