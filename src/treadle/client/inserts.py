"""The engine's two ways of storing jobs, with what every producer needs around them."""

from collections.abc import Sequence

from treadle.client.ids import id_of
from treadle.client.room import making_room
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import Condition, Group, Inserted, MissingParent, Placement
from treadle.model.errors import JobNotFound


def insert(engine: Engine, groups: Sequence[Group], condition: Condition | None = None) -> Op[list[Inserted]]:
    """Raises JobNotFound if a job is to wait for one that is gone, since nobody can tell how that one ended."""
    try:
        return (yield from making_room(engine, lambda: engine.insert(groups, condition)))
    except MissingParent as missing:
        raise JobNotFound(id_of(missing.key)) from None


def insert_plain(engine: Engine, placements: list[Placement], bodies: list[bytes]) -> Op[int]:
    return making_room(engine, lambda: engine.insert_plain(placements, bodies))
