"""Batch tasks: many jobs in one call. A call that fails is split in two, until the bad item fails alone."""

import math
from collections import defaultdict
from collections.abc import Callable

from treadle.engines.records import Settlement
from treadle.model.errors import JobCancelled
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

    def form(self, runs: list[Run]) -> list[Run]:
        """The runs to start in place of these."""
        formed, items = list[Run](), defaultdict[str, list[Run]](list)
        for run in runs:
            alone = not run.definition.batch or run.isolated or (run.details and run.details.after)
            (formed if alone else items[run.line]).append(run)
        for alike in items.values():
            batching = alike[0].definition.batch
            assert batching
            formed += [
                self._batch(alike[at : at + batching.size]) for at in range(0, len(alike), batching.size)
            ]
        return formed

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
        if error is not None and not isinstance(error, Retry | JobCancelled):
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
