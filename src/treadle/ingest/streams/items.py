"""What a stream can yield besides its items."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from treadle.tasks.options import Using


class Checkpoint(Struct, frozen=True, gc=False):
    """Yield this from a stream to record the `cursor` that it can resume from.

    The cursor is stored atomically with the items before it. With `wait`, the generator goes on only once they are
    stored, so that it can then acknowledge them to its source.
    """

    cursor: Any
    wait: bool = False


class Malformed(Struct, frozen=True):
    """Yield this from a stream in place of an item that cannot be read. A failed job keeps `data` and `reason`.

    If the item has an `id`, the failed job gets it, as the job of a `NamedCall` would.
    """

    data: Any
    reason: str
    id: str | None = None


class NamedCall(Struct, frozen=True):
    """Yield this from a stream to make one job of the task that it names, with the `options` of `using`.

    The job expires if it has not started by `deadline`, even if that has already passed. If the call cannot become a
    job, a failed job keeps `original`, or else the call's task and arguments.
    """

    task: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}
    options: Using = field(default_factory=Using)
    deadline: datetime | None = None
    original: Any = None
