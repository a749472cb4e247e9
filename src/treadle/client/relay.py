"""Moves jobs that users have committed in their own transactions from the outbox into the store, each exactly once.

A job gets its key only when it is stored. So a job in the outbox goes by an id that its producer has made up, which
becomes its custom id in the store. It is moved as `structures/handover.py` describes: a batch is staged, inserted
behind a fence, and then forgotten. Whoever finds a batch staged takes the last two steps.
"""

import os
import re
import time
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack, structs

from treadle.client.ids import key_in
from treadle.client.inserts import insert
from treadle.client.reads import map_jobs
from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    GATHER,
    MAX_BATCH_JOBS,
    MICRO,
    Fence,
    NewJobs,
    Placement,
    line_of,
    split_line,
)
from treadle.model.errors import JobNotFound, StoreError, StoreUnavailable
from treadle.model.jobs import State

if TYPE_CHECKING:
    from treadle.engines.postgres.outbox import Outbox

KEEP_STEPS = 24 * 3600  # A failover of the store can undo a job's end, so its steps outlast that by far.

_MADE_UP_ID = re.compile("t[0-9a-f]{24}")
_MERGED = "merged "  # The start of the private key that leads from a merged request's id to the job that stands for it.
_KEEP_MERGED = 7 * 24 * 3600 * 1000
_REST_AFTER_FAILURE = 30
_ticket_numbers = count(2**52)


def new_id() -> str:
    return f"t{os.urandom(12).hex()}"


class Ticket(int):
    """Stands in for the key of a job that was put in the outbox. Its own value is just above every key."""

    id: str
    key: int | None = None  # Set once the job has been found in the store.

    @classmethod
    def of(cls, job_id: str) -> "Ticket":
        ticket = cls(next(_ticket_numbers))
        ticket.id = job_id
        return ticket


class OutboxJob(Struct, array_like=True, gc=False):
    """A row of the outbox. Its placement has an alias and no `after`. Each of its `parents` is a key or an id."""

    placement: Placement
    parents: list[int | str]
    body: bytes


_decode = msgpack.Decoder(OutboxJob).decode


class Relay:
    """Moves an outbox's jobs into a store. Any number of processes may do that at once."""

    def __init__(self, outbox: "Outbox", engine: Engine) -> None:
        self.outbox = outbox
        self._engine = engine
        self._rest_until = 0.0
        self.moved_at = 0.0  # when this process last stored jobs from the outbox, on the monotonic clock

    def move_batch(self, patience: float = 0) -> Op[int]:
        """Move the oldest jobs, and return how many. It leaves a batch to its maker for `patience` seconds."""
        number, rows = yield from self.outbox.stage(patience)
        if number is not None:
            source = f"outbox {(yield from self.outbox.identity())}"
            for offset, piece in enumerate(_pieces(list(map(_decode, rows)))):
                yield from self._store(piece, Fence(source, number + offset))
            self.moved_at = time.monotonic()
            yield from self.outbox.unstage(number)
        return len(rows)

    def flush(self) -> Op[bool]:
        """Move every job that was committed before this call, and return whether there were any."""
        rows = at_first = (yield from self.outbox.look())[0]
        while rows and rows.start < at_first.stop:
            yield from self.move_batch()
            rows, _ = yield from self.outbox.look()
        return bool(at_first)

    def try_to_flush(self) -> Op[None]:
        """Flush before a read, if that can be done. The read itself may work while the outbox is out of reach."""
        if time.monotonic() >= self._rest_until:
            try:
                yield from self.flush()
            except StoreError as error:
                if self.outbox.engine is self._engine and isinstance(error, StoreUnavailable):
                    raise  # The read would only wait for the same server again.
                self._rest_until = time.monotonic() + _REST_AFTER_FAILURE

    def find(self, job_id: str) -> Op[int | None]:
        """Return the key of the stored job that has this id, or of the one into which its request was merged."""
        if (key := (yield from self._engine.find(job_id, None))) or not _MADE_UP_ID.fullmatch(job_id):
            return key
        (merged,) = yield from self._engine.keyspaces["private"].read([_MERGED + job_id])
        return int(merged) if merged else None

    def _store(self, piece: list[OutboxJob], fence: Fence) -> Op[None]:
        gone = set[int]()
        while True:
            try:
                inserted = yield from insert(self._engine, (yield from self._linked(piece, gone)), fence)
                break
            except JobNotFound as missing:
                gone.add(key_in(missing.job_id) or 0)
        first = piece[0].placement
        if first.unique and not inserted.new[0]:
            # If a later piece has passed the fence, the key is wrong. Then this has been written already, and stays.
            merged_into = b"%d" % inserted.keys[0]
            yield from self._engine.keyspaces["private"].swap(
                f"{_MERGED}{first.alias}", None, merged_into, _KEEP_MERGED
            )

    def _linked(self, piece: list[OutboxJob], gone: set[int]) -> Op[NewJobs]:
        """Return the jobs with their parents as keys or positions.

        A parent that does not exist is replaced by an empty job that expires, which cancels its dependants.
        """
        jobs, known = NewJobs(), dict[int | str, int]()
        for job in piece:
            for parent in job.parents:
                if parent not in known:
                    key = parent if isinstance(parent, int) else (yield from self.find(parent))
                    if key is None or key in gone:
                        queue = split_line(job.placement.line)[0]
                        jobs.placements.append(Placement(line_of(queue, GATHER), delay=MICRO, expires=0))
                        jobs.bodies.append(pack(([], None, None)))
                        key = -len(jobs.bodies)
                    known[parent] = key
            after = tuple(map(known.__getitem__, job.parents))
            jobs.placements.append(structs.replace(job.placement, after=after) if after else job.placement)
            jobs.bodies.append(job.body)
            known[job.placement.alias or ""] = -len(jobs.bodies)
        return jobs

    def sweep_steps(self) -> Op[None]:
        """Delete the old steps, from users' transactions, of jobs that have completed or are gone."""
        after = 0
        while keys := (yield from self.outbox.jobs_with_old_steps(after, KEEP_STEPS)):
            states = dict((yield from map_jobs(self._engine, keys, lambda job: (job.key, job.state))))
            done = [key for key in keys if states.get(key, State.COMPLETED) is State.COMPLETED]
            yield from self.outbox.delete_steps(done)
            after = keys[-1]


def _pieces(jobs: list[OutboxJob]) -> Iterator[list[OutboxJob]]:
    """Split a batch into writes of a bounded size, in the same way every time.

    A unique job starts a write. It may be merged, and a fence remembers the key of a write's first job only.
    """
    piece: list[OutboxJob] = []
    size = 0
    for job in jobs:
        if piece and (job.placement.unique or size >= MAX_BATCH_JOBS):
            yield piece
            piece, size = [], 0
        piece.append(job)
        size += 1 + len(job.parents)
    if piece:
        yield piece
