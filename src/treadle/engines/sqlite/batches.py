"""Packs many jobs into the arguments of one statement, as JSON that describes them and one blob of their bodies."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import accumulate
from typing import Any, TypeAlias

from msgspec import json, structs

from treadle.engines.keys import Group
from treadle.engines.records import Condition, Placement, SaveStep
from treadle.engines.sqlite.constants import LINE_BITS, SPAN_BITS
from treadle.engines.sqlite.statements import as_json

Call: TypeAlias = tuple[str, tuple[Any, ...]]
"""A procedure and its arguments."""


def spans(blobs: list[bytes]) -> list[int]:
    """Return where each blob lies once they are all joined, as `start << SPAN_BITS | length`."""
    sizes = list(map(len, blobs))
    return [
        start << SPAN_BITS | size for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]


def split(joined: bytes | None, sizes: Iterable[int]) -> list[bytes]:
    """Cut a joined blob back into values of these sizes."""
    return list(map(BytesIO(joined or b"").read, sizes))


def unjoin(sizes: str, joined: bytes | None) -> list[bytes]:
    """Return the values that a query gave as a JSON array of their sizes and one joined blob."""
    return split(joined, json.decode(sizes))


def plain_call(
    first: int | None, offsets: Sequence[int], placements: list[Placement], bodies: list[bytes]
) -> Call:
    """Return the call that stores plain jobs. Each job's key is the first key plus its offset.

    `first` is None unless the engine allocates keys itself.
    """
    only, count, joined = placements[0], len(bodies), b"".join(bodies)
    if offsets[-1] == count - 1 and placements.count(only) == count:
        return "add_plain", (1, first, only.line, only.priority, count, as_json(spans(bodies)), joined)
    lines: dict[str, list[int]] = {}  # Each line's number, its count of jobs, and their bytes.
    jobs = {}
    for offset, placement, body in zip(offsets, placements, bodies, strict=True):
        line = lines.get(placement.line) or lines.setdefault(placement.line, [len(lines), 0, 0])
        line[1] += 1
        line[2] += len(body)
        jobs[offset << LINE_BITS | line[0]] = placement.priority
    placed = dict(zip(offsets, spans(bodies), strict=True))
    return "add_mixed", (first, offsets[-1], as_json(lines), as_json(jobs), as_json(placed), joined)


def insert_call(
    groups: Sequence[Group], first_keys: Iterable[int | None], condition: Condition | None
) -> Call:
    """Return the call that stores groups of jobs with any options, if `condition` holds."""
    described, parts, position, start = [], [], 1, 0
    for group, first in zip(groups, first_keys, strict=False):
        placement, count, bodies = group.placement, len(group.bodies), b"".join(group.bodies)
        where = (placement.line, placement.priority, None) if placement.plain else (None, None, placement)
        described.append((position, first, *where, count, spans(group.bodies), start, len(bodies)))
        parts.append(bodies)
        position, start = position + count, start + len(bodies)
    step_value = None
    if isinstance(condition, SaveStep):
        condition, step_value = structs.replace(condition, value=b""), condition.value
    return "add_groups", (as_json(described), b"".join(parts), as_json(condition), step_value)
