"""Hands a pipe's collected members to jobs, and moves them on when those end."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeVar

from msgspec import json

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.client.reads import read_jobs
from treadle.engines.bounds import in_pieces, page_by_page, piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.pipes import MAX_MEMBERS, Batch, Offer
from treadle.engines.records import MAX_BATCH_BYTES, Fence
from treadle.model.errors import InvalidOption
from treadle.model.jobs import State
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.structures import handover, text
from treadle.structures.pipe_settings import DONE, FAILED, PipeSettings
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

R = TypeVar("R")

COMPLETION_HOOK = "pipe"
_MAX_BYTES_A_JOB = MAX_VALUE_BYTES // 2  # The other half leaves room for the members' encoding.
_BYTES_A_MEMBER = MAX_BATCH_BYTES // 2000  # Even the smallest member costs the store as much as this.
_IDS_AT_ONCE = 100


def end_pipe_job(client: Client, carried: Sequence[Any], succeeded: bool) -> Op[None]:
    """Move a finished job's members on. The job carries the pipe's settings, so its worker need not know the pipe."""
    settings, id, number = carried
    return PipeJobs(client, json.decode(settings, type=PipeSettings)).settle(id, number, succeeded)


class PipeJobs:
    """Makes and settles the jobs of one pipe."""

    def __init__(self, client: Client, settings: PipeSettings) -> None:
        if not {DONE, FAILED} <= set(settings.states[1:]):
            raise InvalidOption(
                "To be processed, a pipe needs a state for work in hand, then done and failed."
            )
        self._client = client
        self._pipes = client.engine.pipes
        self._settings = settings
        self._ref = settings.ref
        self._working = settings.states[0]

    def start(self, task: Enqueuer[..., R], ids: list[str]) -> Op[list[Job[R]]]:
        """Finish what earlier callers left, and then make a job for each of the ids that is free and has members."""
        handover.check_task(task)
        jobs = yield from self._deliver(task, (yield from self._pipes.stage(self._ref, [])))
        busy = yield from self._settle_the_ended()
        ids = [id for id in ids if id not in busy]
        made = yield from piece_by_piece(ids, partial(self._start_some, task), _IDS_AT_ONCE)
        return [*jobs, *chain.from_iterable(made)]

    def _start_some(self, task: Enqueuer[..., R], ids: Sequence[str]) -> Op[tuple[int, list[Job[R]]]]:
        """Make jobs for as many of the first ids as one read covers. Returns how many ids that was, and the jobs."""
        sources = [self._settings.key(id, self._settings.collector) for id in ids]
        found, cursor = yield from self._pipes.read(self._ref, sources, None, MAX_MEMBERS, _MAX_BYTES_A_JOB)
        if cursor is not None and len(found) > 1:
            found.pop()  # The read ended part of the way through this id, so the next read starts with it.
        offers = [
            Offer(id, source, self._settings.key(id, self._working), _within_a_job(members))
            for id, source, members in zip(ids, sources, found, strict=False)
            if members
        ]
        jobs: list[Job[R]] = []
        for piece in in_pieces(offers, [_weight(offer.members) for offer in offers]):
            # If the task or a hook refuses the members, this raises while they are still collected.
            handover.ask_hooks(
                self._client, [self._call(task, offer.id, 0, offer.members) for offer in piece]
            )
            # The batch may be another caller's, so the remaining offers are made again until there is no batch.
            while piece and (staged := (yield from self._pipes.stage(self._ref, piece))):
                jobs += yield from self._deliver(task, staged)
                piece = [offer for offer in piece if offer.id not in staged.members]
        return len(found), jobs

    def settle(self, id: str, number: int, succeeded: bool) -> Op[None]:
        """End the id's claim from the batch `number`, and move its members to `done` or `failed`."""
        key = self._settings.key
        return self._pipes.settle(
            self._ref, id, number, key(id, self._working), key(id, DONE if succeeded else FAILED)
        )

    def _settle_the_ended(self) -> Op[set[str]]:
        """Settle the jobs whose end no worker saw, such as cancelled ones. Returns the ids that are still claimed."""
        pages = yield from page_by_page(partial(self._pipes.claims, self._ref, with_members=False))
        claims = list(chain.from_iterable(pages))
        busy = {claim.id for claim in claims}
        for start in range(0, len(claims), _IDS_AT_ONCE):
            by_job = {claim.job: claim for claim in claims[start : start + _IDS_AT_ONCE] if claim.job}
            records = (yield from read_jobs(self._client.engine, list(by_job))) if by_job else []
            states = {record.key: record.state for record in records}
            for job, claim in by_job.items():
                if (state := states.get(job, State.CANCELLED)).finished:
                    yield from self.settle(claim.id, claim.number, state is State.COMPLETED)
                    busy.discard(claim.id)
        return busy

    def _deliver(self, task: Enqueuer[..., R], staged: Batch | None) -> Op[list[Job[R]]]:
        """Turn a staged batch into jobs, and return them unless another caller has stored them first.

        An id has no members only if its job has ended already. The fence then keeps the whole batch out.
        """
        if not staged:
            return []
        calls = [self._call(task, id, staged.number, members) for id, members in staged.members.items()]
        fence = Fence(f"pipe {self._ref.identity}", staged.number)
        keys, jobs = yield from handover.insert_once(self._client, fence, calls)
        yield from self._pipes.unstage(self._ref, staged.number, dict(zip(staged.members, keys, strict=True)))
        return jobs

    def _call(self, task: Enqueuer[..., R], id: str, number: int, members: list[bytes]) -> Call[R]:
        carrying = task.carrying(COMPLETION_HOOK, [self._ref.settings, id, number])
        return handover.check_call(self._client, carrying.prepare(id, text.decode_all(members)))


def _weight(members: list[bytes]) -> int:
    return max(sum(map(len, members)), _BYTES_A_MEMBER * len(members))


def _within_a_job(members: list[bytes]) -> list[bytes]:
    """Return the first members in sorted order that one job can take, and at least one."""
    members = sorted(members[:MAX_MEMBERS])
    return members[: max(1, bisect_right(list(accumulate(map(len, members))), _MAX_BYTES_A_JOB))]
