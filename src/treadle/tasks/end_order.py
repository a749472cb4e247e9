"""Records the order in which a job's concurrent steps and waits end, so that a replay can end them in that order."""

import math

from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.tasks.steps import Steps

_PREFIX = (
    "\tended\t"  # The name of a record goes on with the rank, a tab, and the name of the step that has ended.
)


class EndOrder:
    """The rank of each step or wait that has ended so far, counted from 1. A wait goes by the name of its step."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._is_loaded = False
        self._ranks: dict[str, int] = {}
        self._last_rank = 0
        self._to_replay: list[int] = []

    def load(self) -> Op[None]:
        """Read the ranks that earlier attempts have saved, unless that has been done."""
        if not self._is_loaded:
            names = yield from self._steps.names()
            records = (
                name.removeprefix(_PREFIX).partition("\t") for name in names if name.startswith(_PREFIX)
            )
            self._ranks = {step: int(rank) for rank, _, step in records}
            self._to_replay = sorted(self._ranks.values())
            self._last_rank, self._is_loaded = max(self._to_replay, default=0), True

    @property
    def is_replaying(self) -> bool:
        """Whether something that ended in an earlier attempt has yet to end in this one."""
        return bool(self._to_replay)

    def rank_of(self, step: str) -> float:
        """Return the step's rank, which is infinite if it has never ended."""
        return self._ranks.get(step, math.inf)

    def is_due(self, rank: float) -> bool:
        """Whether all that ended before this rank has ended in this attempt too."""
        return not self._to_replay or rank <= self._to_replay[0]

    def stop_expecting(self, step: str) -> None:
        """Let the steps that ended after this one go ahead."""
        if (rank := self._ranks.get(step)) and rank in self._to_replay:
            self._to_replay.remove(rank)

    def note_end(self, step: str) -> Op[None]:
        """Give the step the next rank, unless it has one."""
        if step not in self._ranks:
            self._last_rank += 1
            yield from self._steps.save(f"{_PREFIX}{self._last_rank}\t{step}", pack(None))
