"""Records the order in which a job's concurrent steps and waits end, so that a replay can end them in that order."""

import math
from collections.abc import Iterable

from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.tasks.steps import Steps

# The name of a record goes on with a rank, a tab, and the name of a step. For a step that timed out, it is the rank
# of the last one that had ended by then.
_ENDED, _TIMED_OUT = "\tended\t", "\ttimed out\t"


class EndOrder:
    """The rank of each step or wait that has ended so far, counted from 1. A wait goes by the name of its step."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._is_loaded = False
        self._ranks: dict[str, int] = {}
        self._timed_out_after: dict[str, int] = {}
        self._last_rank = 0
        self._to_replay: list[int] = []

    def load(self) -> Op[None]:
        """Read the ranks that earlier attempts have saved, unless that has been done."""
        if not self._is_loaded:
            names = yield from self._steps.names()
            self._ranks, self._timed_out_after = _ranks_in(names, _ENDED), _ranks_in(names, _TIMED_OUT)
            self._to_replay = sorted(self._ranks.values())
            self._last_rank, self._is_loaded = max(self._to_replay, default=0), True

    @property
    def is_replaying(self) -> bool:
        """Whether something that ended in an earlier attempt has yet to end in this one."""
        return bool(self._to_replay)

    @property
    def has_unsaved_ranks(self) -> bool:
        return self._steps.has_deferred

    def has_ended(self, step: str) -> bool:
        """Whether the step has ended in an earlier attempt, with a value or with an error."""
        return step in self._ranks

    def rank_of(self, step: str) -> float:
        """Return the step's rank, which is infinite if it is new.

        A step that has timed out goes halfway between two ranks, so that no replay waits for it to end.
        """
        return self._ranks.get(step, self._timed_out_after.get(step, math.inf) + 0.5)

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
        if self._needs_rank(step):
            yield from self._steps.save(self._next_record(step), pack(None))

    def note_failure(self, step: str) -> None:
        """Rank a step whose function has raised, but save the rank only if the attempt goes on to save or wait.

        If the error ends the attempt instead, the next attempt is free to take another course.
        """
        if self._needs_rank(step):
            self._steps.defer(self._next_record(step), pack(None))

    def note_timeout(self, step: str) -> None:
        """Note when a step was cancelled by something that a replay cannot repeat without running the step."""
        if self._needs_rank(step) and step not in self._timed_out_after:
            self._steps.defer(f"{_TIMED_OUT}{self._last_rank}\t{step}", pack(None))

    def _needs_rank(self, step: str) -> bool:
        # A new rank is the highest, so it would be wrong for a step that ends before the rest of a replay.
        return not (step in self._ranks or self.is_replaying)

    def _next_record(self, step: str) -> str:
        self._last_rank += 1
        return f"{_ENDED}{self._last_rank}\t{step}"


def _ranks_in(names: Iterable[str], prefix: str) -> dict[str, int]:
    records = (name.removeprefix(prefix).partition("\t") for name in names if name.startswith(prefix))
    return {step: int(rank) for rank, _, step in records}
