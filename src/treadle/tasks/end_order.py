"""Records the order in which a job's concurrent steps and waits end, so that a replay can end them in that order."""

import math

from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.tasks.steps import Steps

# The name of a record goes on with the rank, a tab, and the name of the step that has ended.
_PREFIX = "\tended\t"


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
        """Whether a replay has come to this rank."""
        return rank <= self._to_replay[0]

    def stop_expecting(self, step: str) -> None:
        """Let the steps that ended after this one go ahead."""
        if (rank := self._ranks.get(step)) and rank in self._to_replay:
            self._to_replay.remove(rank)

    def skip_next(self) -> None:
        """Stop expecting whatever is next."""
        del self._to_replay[0]

    def note_end(self, step: str) -> Op[None]:
        """Save the step's rank, if it needs a new one."""
        if record := self._new_record(step):
            yield from self._steps.save(record, pack(None))

    def note_failure(self, step: str) -> None:
        """Rank a step whose function has raised, but save the rank only if the attempt goes on to save or wait.

        If the error ends the attempt instead, the next attempt is free to take another course.
        """
        if record := self._new_record(step):
            self._steps.save_later(record, pack(None))

    def _new_record(self, step: str) -> str | None:
        # A new rank is the highest, so it would be wrong for a step that ends before the rest of a replay.
        if step in self._ranks or self.is_replaying:
            return None
        self._last_rank += 1
        return f"{_PREFIX}{self._last_rank}\t{step}"
