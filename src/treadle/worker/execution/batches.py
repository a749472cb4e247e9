"""Batch tasks: many jobs in one call. A call that fails is split in two, until the bad item fails alone."""

import math
from collections import defaultdict
from itertools import dropwhile, takewhile

from treadle.worker.execution.run import Run
from treadle.worker.execution.slots import Slots


class Batches:
    """Forms and splits batches. A batch is a run with `members`, and a single item runs as any other job does."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._suspects: dict[str, list[int]] = {}  # by limited line: the keys of the last batch that failed

    def form(self, runs: list[Run]) -> tuple[list[Run], list[Run]]:
        """The runs to start in place of these, and those of them that must be handed back."""
        formed, surplus, items = list[Run](), list[Run](), defaultdict[str, list[Run]](list)
        for run in runs:
            (items[run.line] if run.definition.batch else formed).append(run)
        for alike in items.values():
            if alike[0].definition.limit:
                members = self._members_of_one_call(alike)
                formed.append(_batch_of(members))
                surplus += alike[len(members) :]
            else:
                formed += _calls(alike)
        return formed, surplus

    def _members_of_one_call(self, alike: list[Run]) -> list[Run]:
        """Choose the items for the one call that a limit allows in a claim. The first item holds the limit."""
        first, batching = alike[0], alike[0].definition.batch
        assert batching
        # The suspects before the first item have been tried. Nothing is noted here, since the call may yet go back.
        untried = list(dropwhile(lambda key: key != first.key, self._suspects.get(first.line, [])))
        size = max(1, len(untried) // 2) if untried else batching.size
        return list(takewhile(_can_join, alike[:size])) or [first]

    def split(self, batch: Run) -> list[Run]:
        """Try each half of a batch that has failed. Returns the members that must be handed back for that."""
        members = batch.members or []
        # Under a limit, each half is another call, and must pass the limit in a claim of its own.
        if batch.definition.limit:
            self._suspects[batch.line] = [member.key for member in members]
            return members
        wanted = [member for member in members if member.stop_reason is None]
        halves = [
            _batch_of(half) for half in (wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :]) if half
        ]
        for half in halves:
            half.claimed_at = math.inf  # If it were handed back, it would be batched with the bad item again.
        self._slots.add_first(halves)
        return list(set(members).difference(wanted))  # These were cancelled meanwhile.


def _calls(alike: list[Run]) -> list[Run]:
    batching, together = alike[0].definition.batch, [run for run in alike if _can_join(run)]
    assert batching
    pieces = (together[at : at + batching.size] for at in range(0, len(together), batching.size))
    return [*(run for run in alike if not _can_join(run)), *map(_batch_of, pieces)]


def _batch_of(members: list[Run]) -> Run:
    first = members[0]
    if len(members) == 1:
        return first
    return Run(
        first.key,
        first.line,
        b"",
        first.created,
        first.details,
        host=first.host,
        definition=first.definition,
        on_loop=first.on_loop,
        claimed_at=first.claimed_at,
        counted_start=first.counted_start,
        members=members,
    )


def _can_join(run: Run) -> bool:
    """Whether the job may be batched. It may not if it has been told to stop, or is suspected of a crash."""
    return not (run.stop_reason or run.isolated)
