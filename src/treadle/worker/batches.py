"""Batch tasks: many jobs in one call. A call that fails is split in two, until the bad item fails alone."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile

from treadle.engines.records import Settlement
from treadle.model.errors import JobCancelled, JobCrashed, JobTimedOut
from treadle.policy.retries import Retry
from treadle.worker.run import Ending, Run
from treadle.worker.slots import Slots


class Batches:
    """A batch is a run of its own, with `members`. One item alone is run as any other job is."""

    def __init__(
        self, slots: Slots, settle: Callable[[Run, BaseException], tuple[Settlement, BaseException]]
    ) -> None:
        self.running: set[Run] = set()
        self._slots = slots
        self._settle = settle
        self._suspects: dict[str, int] = {}  # by limited line: how many of its next items hold a bad one

    def form(self, runs: list[Run]) -> list[Run]:
        """The runs to start in place of these."""
        formed, items = list[Run](), defaultdict[str, list[Run]](list)
        for run in runs:
            (items[run.line] if run.definition.batch else formed).append(run)
        for alike in items.values():
            formed += self._one_call(alike) if alike[0].definition.limit else self._calls(alike)
        return formed

    def _calls(self, alike: list[Run]) -> list[Run]:
        batching, together = alike[0].definition.batch, [run for run in alike if _can_join(run)]
        assert batching
        pieces = (together[at : at + batching.size] for at in range(0, len(together), batching.size))
        return [*(run for run in alike if not _can_join(run)), *map(self._batch, pieces)]

    def _one_call(self, alike: list[Run]) -> list[Run]:
        """A limit lets a claim make one call, and is held in its first item's name. What does not fit goes back."""
        first, batching = alike[0], alike[0].definition.batch
        assert batching
        suspects = self._suspects.pop(first.line, 0)
        size = max(1, suspects // 2) if suspects else batching.size
        members = list(takewhile(_can_join, alike[:size])) or [first]
        if suspects > len(members):
            self._suspects[first.line] = suspects - len(members)
        self._slots.ended.extend((run, run.handed_back(), 0) for run in alike[len(members) :])
        return [self._batch(members)]

    def _batch(self, members: list[Run]) -> Run:
        first = members[0]
        if len(members) == 1:
            return first
        batch = Run(
            first.key,
            first.line,
            b"",
            first.host,
            first.details,
            definition=first.definition,
            on_loop=first.on_loop,
            claimed_at=first.claimed_at,
            members=members,
        )
        self.running.add(batch)
        return batch

    def ended(self, batch: Run, ending: Ending, took: float) -> None:
        """Ends its members in the same way, or tries each half of them."""
        if batch not in self.running or not batch.members:
            return
        self.running.remove(batch)
        members, error = batch.members, batch.error
        if batch.abandoned and isinstance(error, JobTimedOut):
            # Its worker may have to leave, so the record must say it: twice, and each item runs in a child process.
            error = JobCrashed(f"Its batch would not stop. {error}")
        elif error is not None and not isinstance(error, Retry | JobCancelled):
            # Each half is another call, and must pass the limit in a claim of its own.
            if batch.definition.limit:
                self._suspects[batch.line] = len(members)
                self._slots.ended.extend((member, member.handed_back(), took) for member in members)
                return
            halves = [self._batch(members[: len(members) // 2]), self._batch(members[len(members) // 2 :])]
            for half in halves:
                half.claimed_at = math.inf  # handed back, it would only be batched with the bad item again
            self._slots.add_first(halves)
            return
        for member in members:
            member.started, member.returned = batch.started, True
            if member.stop_reason is None and isinstance(ending, bytes):
                self._slots.ended.append((member, ending, took))
            else:
                self._slots.ended.append(
                    (member, self._settle(member, error)[0] if error else member.handed_back(), took)
                )


def _can_join(run: Run) -> bool:
    """A crash suspect runs alone, and so does a job that may get its item from another."""
    return not (run.isolated or (run.details and run.details.after))
