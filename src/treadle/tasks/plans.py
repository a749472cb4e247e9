"""Turns a workflow into a list of jobs with their parents, and stores that list."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal, TypeAlias

from msgspec import Struct, structs

from treadle.client.actions import change_jobs
from treadle.client.client import Client, Transaction
from treadle.client.inserts import empty_job, in_chunks, insert, together
from treadle.client.job import Job
from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import (
    GATHER,
    MAX_PARENTS,
    MICRO,
    Inserted,
    NewJobs,
    Placement,
    SaveStep,
    line_of,
    split_line,
)
from treadle.model.errors import InvalidOption, StoreError, StoreUnavailable
from treadle.model.jobs import State
from treadle.tasks.outgoing import Sending
from treadle.tasks.sending import Calls, inheriting, redeem_parents, stamp_all
from treadle.tasks.transactions import enqueue_in, transaction_for

InputKind: TypeAlias = Literal["one", "list", "joined"]
"""How a job's first argument is made: from one parent's result, from a list of results, or by joining such lists."""

Recorder: TypeAlias = Callable[[int | None], SaveStep | None]
"""Gives the step that records a plan as stored. It takes the key of the plan's barrier, or None if there is none."""

_BARRIER_LIFETIME = 3600 * MICRO


class Tail(Struct, frozen=True):
    """The last jobs of one part of a workflow, and how their results combine into that part's result.

    Each of `jobs` is a position in the plan: -1 for its first job, -2 for the second, and so on. A job that joins the
    results goes on `queue`.
    """

    jobs: tuple[int, ...]
    kind: InputKind
    queue: str


class Plan:
    """The jobs of a workflow that has not been stored yet. Each job comes after all of its parents in `calls`."""

    def __init__(self, client: Client, calls: Calls = ()) -> None:
        self.client = client
        self.calls = list(calls)
        self.connection: UserConnection | None = None
        self.on_commit = True

    def join_transaction(self, connection: UserConnection | None, on_commit: bool) -> None:
        """Give the whole workflow the `connection` and `on_commit` that one of its parts has."""
        if connection and self.connection and connection.given is not self.connection.given:
            raise InvalidOption(
                "A workflow is stored in one transaction, but its calls name different connections."
            )
        self.connection = connection or self.connection
        self.on_commit &= on_commit

    def add(self, placement: Placement, body: bytes, after: Sequence[int]) -> Tail:
        """Add a job that waits for the jobs in `after`, as well as for any that its placement names.

        `after` comes first among its parents, because a job takes its input from its first parents. If there are more
        than `MAX_PARENTS` in all, the job waits for those of its placement through join jobs.
        """
        queue, own = split_line(placement.line)[0], placement.after
        while len(own) > MAX_PARENTS - len(after) and len(own) > 1:
            own = tuple(
                self._join(own[at : at + MAX_PARENTS], None, queue) for at in range(0, len(own), MAX_PARENTS)
            )
        if after or placement.after:
            if placement.unique:
                raise InvalidOption("A unique job cannot wait for others: merging it would drop the wait.")
            placement = structs.replace(placement, after=(*after, *own))
        self.calls.append((placement, body))
        return Tail((-len(self.calls),), "one", queue)

    def single(self, tail: Tail) -> int:
        """Return one job whose result is this tail. If the tail has several jobs, add one that joins them."""
        return tail.jobs[0] if tail.kind == "one" else self._join(tail.jobs, tail.kind, tail.queue)

    def nothing_after(self, tail: Tail) -> int:
        """Add a job that waits for this tail, and whose result is an empty list."""
        return self._join(tail.jobs, None, tail.queue)

    def tolerating(self, tail: Tail) -> int:
        """Add a job that waits for this tail's jobs to end in any way, and lists their results and errors."""
        return self._join(tail.jobs, tail.kind, tail.queue, tolerant=True)

    def also_after(self, tail: Tail, other: Tail) -> Tail:
        """Return a tail with the same result as `tail`, but which fails if `other` does."""
        passing = self._join((self.single(tail), *other.jobs), "one", tail.queue)
        return Tail((passing,), "one", tail.queue)

    def _join(
        self, jobs: Sequence[int], kind: InputKind | None, queue: str, *, tolerant: bool = False
    ) -> int:
        body = pack(([], None, kind and {"input": (kind, 1 if kind == "one" else len(jobs))}))
        # A tolerant job does not end with its parents, so it needs their tags if it is to be cancelled with them.
        placement = Placement(
            line_of(queue, GATHER), after=tuple(jobs), tolerant=tolerant, inherits_tags=tolerant
        )
        self.calls.append((placement, body))
        return -len(self.calls)

    def change_all(self, change: Callable[[Placement], Placement], start: int = 0) -> None:
        """Replace the placement of each job so far, but for the first `start` of them."""
        changed = cache(change)
        self.calls[start:] = [(changed(placement), body) for placement, body in self.calls[start:]]

    def enqueue(self) -> Op[Job[Any]]:
        """Store every job, in the transaction that the workflow belongs to if there is one, and return the last job."""
        transaction = yield from transaction_for(self.client, self.connection, self.on_commit)
        return (yield from self.store(transaction=transaction))

    def store(
        self, record: Recorder = lambda barrier: None, transaction: Transaction | None = None
    ) -> Op[Job[Any]]:
        """Store every job, and return the last one. The last write also saves the step that `record` gives, if any."""
        client = self.client
        with Sending(client) as sending:
            calls = list(stamp_all(sending, inheriting(self.calls)))
            chunks = list(in_chunks(calls))
            if transaction:
                jobs = yield from enqueue_in(transaction, client, calls, behind_barrier=len(chunks) > 1)
                if len(jobs) == 1:
                    sending.stored_as(jobs[0].id)
                return jobs[-1]
            for chunk in chunks:
                yield from client.lane_order.keep(chunk.placements)
                yield from redeem_parents(client, chunk)
            last = (
                yield from insert(client.engine, chunks[0], record(None))
                if len(chunks) == 1
                else self._store_behind_barrier(chunks, record)
            )
        placement, _ = self.calls[-1]
        return Job(client, last.keys[-1], placement.alias, last.new[-1], placement.line)

    def _store_behind_barrier(self, chunks: list[NewJobs], record: Recorder) -> Op[Inserted]:
        """Store a workflow that needs several writes, so that none of it starts until all of it is stored.

        Its first jobs wait for a barrier: an empty, delayed job that is released after the last write. If this
        process dies before then, the barrier expires, which cancels the jobs that wait for it.
        """
        engine = self.client.engine
        delayed = empty_job(self.calls[0][0], delay=_BARRIER_LIFETIME, expires=0)
        barrier = (yield from insert(engine, together([delayed]))).keys[0]
        keys: list[int] = []
        step = None
        try:
            for chunk in chunks:
                rebased = map(cache(partial(self._rebased, stored=keys, barrier=barrier)), chunk.placements)
                step = record(barrier) if chunk is chunks[-1] else None
                inserted = yield from insert(engine, NewJobs(list(rebased), chunk.bodies), step)
                keys += inserted.keys
        except Exception as error:
            # A write whose reply was lost may have saved the step, and whoever finds that releases the barrier.
            if not (step and isinstance(error, StoreUnavailable)):
                with suppress(StoreError):
                    yield from change_jobs(self.client, "cancel", [barrier])
            raise
        if not (yield from change_jobs(self.client, "retry", [barrier], [State.SCHEDULED])):
            raise StoreError("The workflow was cancelled or deleted while it was being stored.")
        return inserted

    def _rebased(self, placement: Placement, stored: list[int], barrier: int) -> Placement:
        """Rewrite a job's parents for the chunk that follows the `stored` jobs.

        A parent in an earlier chunk is named by its key, and one in this chunk by its position there. A job gets the
        barrier as a parent unless it is unique and so cannot wait, or another parent passes the barrier's cancel on.
        """
        after = [
            job if job > 0 else stored[-job - 1] if -job <= len(stored) else job + len(stored)
            for job in placement.after
        ]
        if not placement.unique and all(
            job > 0 or self.calls[-job - 1][0].tolerant for job in placement.after
        ):
            after.append(barrier)
        return structs.replace(placement, after=tuple(after))
