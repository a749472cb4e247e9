"""Hands a pipe's collected members to jobs, and moves them on when those end."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeVar

from msgspec import json

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.engines.bounds import in_pieces, piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.pipes import MAX_MEMBERS, Offer
from treadle.engines.records import MAX_BATCH_BYTES, Fence
from treadle.model.errors import InvalidOption
from treadle.model.jobs import State
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.structures import handover, text
from treadle.structures.pipe_settings import DONE, FAILED, PipeSettings
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

R = TypeVar("R")

EPILOGUE = "pipe"
_MAX_BYTES_A_JOB = MAX_VALUE_BYTES // 2  # which leaves room for their encoding
_BYTES_A_MEMBER = MAX_BATCH_BYTES // 2000  # what a member costs the store however small it is
_IDS_AT_ONCE = 100


def end_pipe_job(client: Client, carried: Sequence[Any], succeeded: bool) -> Op[None]:
    """The epilogue of a pipe's job. The job carries the settings, so its worker need not know the pipe."""
    settings, id, number = carried
    return PipeJobs(client, json.decode(settings, type=PipeSettings)).settle(id, number, succeeded)


class PipeJobs:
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
        handover.check_task(task)
        jobs = yield from self._deliver(task, (yield from self._pipes.stage(self._ref, [])))
        busy = yield from self._settle_the_ended()
        ids = [id for id in ids if id not in busy]
        made = yield from piece_by_piece(ids, partial(self._start_some, task), _IDS_AT_ONCE)
        return [*jobs, *chain.from_iterable(made)]

    def _start_some(self, task: Enqueuer[..., R], ids: Sequence[str]) -> Op[tuple[int, list[Job[R]]]]:
        """Make jobs for as many of the first ids as one read gives the members of."""
        sources = [self._settings.key(id, self._settings.collector) for id in ids]
        count, samples = yield from self._pipes.sample_some(self._ref, sources, MAX_MEMBERS, _MAX_BYTES_A_JOB)
        offers = [
            Offer(id, source, self._settings.key(id, self._working), _within_a_job(sorted(members)))
            for id, source, members in zip(ids, sources, samples, strict=False)
            if members
        ]
        jobs: list[Job[R]] = []
        for piece in in_pieces(offers, [_weight(offer.members) for offer in offers]):
            for offer in piece:  # members that the task refuses must stay collected
                self._call(task, offer.id, 0, offer.members)
            # Another caller's batch may be in the way, so the offers stand until none of them is taken.
            while piece and (staged := (yield from self._pipes.stage(self._ref, piece))):
                jobs += yield from self._deliver(task, staged)
                piece = [offer for offer in piece if offer.id not in staged[1]]
        return count, jobs

    def settle(self, id: str, number: int, succeeded: bool) -> Op[None]:
        key = self._settings.key
        return self._pipes.settle(
            self._ref, id, number, key(id, self._working), key(id, DONE if succeeded else FAILED)
        )

    def _settle_the_ended(self) -> Op[set[str]]:
        """Catches up with jobs that no worker saw end, such as cancelled ones. Gives the ids still claimed."""
        claims = yield from self._pipes.claims(self._ref)
        busy = {claim.id for claim in claims}
        for start in range(0, len(claims), _IDS_AT_ONCE):
            by_job = {claim.job: claim for claim in claims[start : start + _IDS_AT_ONCE] if claim.job}
            records = (yield from self._client.engine.peek(list(by_job))) if by_job else []
            states = {record.key: record.state for record in records}
            for job, claim in by_job.items():
                if (state := states.get(job, State.CANCELLED)).finished:
                    yield from self.settle(claim.id, claim.number, state is State.COMPLETED)
                    busy.remove(claim.id)
        return busy

    def _deliver(self, task: Enqueuer[..., R], staged: tuple[int, list[str]] | None) -> Op[list[Job[R]]]:
        """A claim is missing only once its job has ended, and then the fence keeps these calls out."""
        if not staged:
            return []
        number, ids = staged
        claimed = chain.from_iterable((yield from piece_by_piece(ids, self._claimed)))
        calls = [self._call(task, id, number, members) for id, members in zip(ids, claimed, strict=True)]
        first, jobs = yield from handover.insert_once(
            self._client, Fence(f"pipe {self._ref.identity}", number), calls
        )
        yield from self._pipes.unstage(self._ref, number, first)
        return jobs

    def _claimed(self, ids: Sequence[str]) -> Op[tuple[int, list[list[bytes]]]]:
        claimed = yield from self._pipes.claimed(self._ref, ids)
        return len(claimed), claimed

    def _call(self, task: Enqueuer[..., R], id: str, number: int, members: list[bytes]) -> Call[R]:
        carrying = task.carrying(EPILOGUE, [self._ref.settings, id, number])
        return handover.check_call(self._client, carrying.prepare(id, text.decode_all(members)))


def _weight(members: list[bytes]) -> int:
    return max(sum(map(len, members)), _BYTES_A_MEMBER * len(members))


def _within_a_job(members: list[bytes]) -> list[bytes]:
    """As many as fit in half of what a job may hold, and at least one."""
    return members[: max(1, bisect_right(list(accumulate(map(len, members))), _MAX_BYTES_A_JOB))]
