"""Priority queues in PostgreSQL. Each method calls one function from `sql/priority_queues.sql`."""

import math
from collections.abc import Sequence

from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import blobs, words
from treadle.engines.postgres.wire import Wire
from treadle.engines.priority_queues import Ranked


class PostgresPriorityQueues:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def names(self) -> Op[list[str]]:
        return list((yield from self._wire.read("queue_names"))[0])

    def push(self, name: str, items: Sequence[Ranked]) -> Op[int]:
        packed = blobs([item for item, _ in items]), words(priority for _, priority in items)
        return int((yield from self._wire.write("push_items", name, *packed))[0])

    def pop(self, name: str, count: int, descending: bool) -> Op[list[bytes]]:
        return list((yield from self._wire.write("pop_items", name, descending, _end(descending), count))[1])

    def peek(
        self,
        name: str,
        offset: int,
        count: int,
        descending: bool,
        after: Ranked | None = None,
        *,
        ranked: bool = True,
    ) -> Op[list[Ranked]]:
        # PostgreSQL steps over every row before an offset, but goes straight to an item.
        start = (after[1], after[0], 0) if after else (_end(descending), None, offset)
        priorities, items = yield from self._wire.read("peek_items", name, descending, *start, count)
        return _ranked(items, priorities)

    def count(self, name: str, low: float, high: float) -> Op[int]:
        return int((yield from self._wire.read("count_items", name, low, high))[0])

    def stage(self, name: str, items: Sequence[bytes]) -> Op[tuple[int, list[Ranked]] | None]:
        batch, staged = yield from (
            self._wire.write("stage_items", name, blobs(items))
            if items
            else self._wire.read("read_staged_items", name)
        )
        return (batch[0], _ranked(staged, batch[1])) if batch else None

    def unstage(self, name: str, number: int) -> Op[None]:
        yield from self._wire.write("unstage_items", name, number)


def _end(descending: bool) -> float:
    """Return a priority that no item comes before."""
    return math.inf if descending else -math.inf


def _ranked(items: list[bytes], priorities: list[str]) -> list[Ranked]:
    numbers = (int(number) if number.is_integer() else number for number in map(float, priorities))
    return list(zip(items, numbers, strict=True))
