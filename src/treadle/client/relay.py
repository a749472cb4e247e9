"""Moves jobs that users have committed in their own transactions from the outbox into the store, each exactly once.

A job gets its key only when it is stored. So a job in the outbox goes by a ticket: an id that its producer has made up.
That becomes the job's custom id in the store. If the job has a custom id already, or may be merged into another, a
private key leads from the ticket to the job.

Jobs are moved as `structures/handover.py` describes: a batch is staged, inserted behind a fence, and then forgotten.
Whoever finds a batch staged takes the last two steps.
"""

import math
import os
import re
import time
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack, structs

from treadle.client.ids import id_of, key_in
from treadle.client.inserts import empty_job, insert, together
from treadle.client.reads import map_jobs, store_time
from treadle.engines.keyspace import decode, encode
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    MAX_BATCH_JOBS,
    MICRO,
    Fence,
    NewJobs,
    Placement,
)
from treadle.model.errors import JobNotFound, StoreError, StoreUnavailable
from treadle.model.jobs import State
from treadle.policy.history import replayed

if TYPE_CHECKING:
    from treadle.engines.postgres.outbox import Outbox

KEEP_STEPS = 24 * 3600  # A failover of the store can undo a job's end, so its steps outlast that by far.

_TICKET = re.compile("t[0-9a-f]{24}")
_STORE_ID = "store id"  # The private key by which an outbox knows the store that it feeds.
_KEEP_POINTERS = 7 * 24 * 3600 * 1000
_LONGEST_CATCH_UP = 1.0
_REST_AFTER_FAILURE = 30
_ticket_numbers = count(2**52)


class Ticket(int):
    """Stands in for the key of a job that was put in the outbox. Its own value is just above every key."""

    id: str
    key: int | None = None  # Set once the job has been found in the store.

    @classmethod
    def new(cls) -> "Ticket":
        ticket = cls(next(_ticket_numbers))
        ticket.id = f"t{os.urandom(12).hex()}"
        return ticket


class OutboxJob(Struct, array_like=True, gc=False):
    """A row of the outbox. Its placement has an alias and no `after`. Each of its `parents` is a key or a ticket.

    `releases` is the ticket of a delayed job that is to run as soon as this one has been stored.
    """

    ticket: str
    placement: Placement
    parents: list[int | str]
    body: bytes
    releases: str | None = None


def _pointer(ticket: str) -> str:
    return f"ticket {ticket}"


_decode = msgpack.Decoder(OutboxJob).decode


class Relay:
    """Moves an outbox's jobs into a store. Any number of processes may do that at once."""

    def __init__(self, outbox: "Outbox", engine: Engine) -> None:
        self.outbox = outbox
        self._engine = engine
        self._private = engine.keyspaces["private"]
        self._rest_until = 0.0
        self.moved_at = 0.0  # when this process last stored jobs from the outbox, on the monotonic clock

    def move_batch(self, *, is_worker: bool = False, patience: float = 0) -> Op[int]:
        """Move the oldest jobs, and return how many. It leaves a batch to its maker for `patience` seconds.

        Only a worker may begin to feed a store other than the last one. Otherwise a command that was given the wrong
        URL would move jobs to where nobody runs them.
        """
        store = yield from self._store_id()
        number, rows = yield from self.outbox.stage(store, is_worker=is_worker, patience=patience)
        if number is not None:
            source = f"outbox {(yield from self.outbox.identity())}"
            for offset, piece in enumerate(_pieces(list(map(_decode, rows)))):
                yield from self._store(piece, Fence(source, number + offset))
            self.moved_at = time.monotonic()
            yield from self.outbox.unstage(number)
        return len(rows)

    def flush(self, *, is_worker: bool = False, until: float = math.inf) -> Op[bool]:
        """Move the jobs that were committed before this call, or stop at `until`. Returns whether any waited."""
        rows = at_first = (yield from self.outbox.look())[0]
        while rows and rows.start < at_first.stop and time.monotonic() < until:
            if not (yield from self.move_batch(is_worker=is_worker)):
                break
            rows, _ = yield from self.outbox.look()
        return bool(at_first)

    def catch_up(self) -> Op[None]:
        """Flush for a moment before a read. The read itself may work while the outbox is out of reach."""
        if (now := time.monotonic()) >= self._rest_until:
            try:
                yield from self.flush(until=now + _LONGEST_CATCH_UP)
            except StoreError as error:
                if self.outbox.engine is self._engine and isinstance(error, StoreUnavailable):
                    raise  # The read would only wait for the same server again.
                self._rest_until = time.monotonic() + _REST_AFTER_FAILURE

    def find(self, job_id: str) -> Op[int | None]:
        """Return the key of the job that has this id or ticket, even if it is still in the outbox."""
        if _TICKET.fullmatch(job_id):
            if not (key := (yield from self._find_stored(job_id))):
                yield from self.flush()
            return key or (yield from self._find_stored(job_id))
        if not key_in(job_id):
            yield from self.catch_up()  # A job that is waiting there may be about to take this custom id.
        return (yield from self._engine.find(job_id, key_in(job_id)))

    def _find_stored(self, ticket: str) -> Op[int | None]:
        if key := (yield from self._engine.find(ticket, None)):
            return key
        (pointer,) = yield from self._private.read([_pointer(ticket)])
        return int(pointer) if pointer else None

    def _store_id(self) -> Op[str]:
        while (stored := (yield from self._private.read([_STORE_ID]))[0]) is None:
            yield from self._private.swap(_STORE_ID, None, encode(os.urandom(12).hex()), None)
        return str(decode(stored))

    def _store(self, piece: list[OutboxJob], fence: Fence) -> Op[None]:
        gone = set[int]()
        while True:
            jobs, positions = yield from self._linked(piece, gone)
            try:
                inserted = yield from insert(self._engine, jobs, fence)
                break
            except JobNotFound as missing:
                gone.add(key_in(missing.job_id) or 0)
        if any(inserted.new) and (stand_ins := set(range(len(jobs.bodies))).difference(positions)):
            yield from self._engine.change(
                "cancel", [inserted.keys[at] for at in stand_ins], [State.SCHEDULED], ""
            )
        for job, position in zip(piece, positions, strict=True):
            if job.placement.unique or job.placement.alias != job.ticket:
                # A fence that keeps a write out gives only the first key of the last write that passed. If that was a
                # later one, then this job's pointer has been written already, and stays as it is.
                key: int | None = inserted.keys[position]
                if position and not any(inserted.new):
                    key = yield from self._engine.find(job.placement.alias or "", None)
                if key:
                    yield from self._private.swap(_pointer(job.ticket), None, encode(key), _KEEP_POINTERS)
            if job.releases and (barrier := (yield from self._find_stored(job.releases))):
                note = replayed((yield from store_time(self._engine)) / MICRO)
                yield from self._engine.change("retry", [barrier], [State.SCHEDULED], note)

    def _linked(self, piece: list[OutboxJob], gone: set[int]) -> Op[tuple[NewJobs, list[int]]]:
        """Return the jobs with their parents as an insert takes them, and the position of each among them.

        A parent that does not exist is replaced by an empty job, to be cancelled along with its dependants. It expires
        if this process dies before it has cancelled that job.
        """
        calls, positions, known = list[tuple[Placement, bytes]](), list[int](), dict[int | str, int]()
        for job in piece:
            for parent in job.parents:
                if parent not in known:
                    key = parent if isinstance(parent, int) else (yield from self._find_stored(parent))
                    if key is None or key in gone:
                        name = f"missing parent {id_of(parent) if isinstance(parent, int) else parent}"
                        calls.append(empty_job(job.placement, alias=name, delay=MICRO, expires=0))
                        key = -len(calls)
                    known[parent] = key
            after = tuple(map(known.__getitem__, job.parents))
            positions.append(len(calls))
            calls.append((structs.replace(job.placement, after=after) if after else job.placement, job.body))
            known[job.ticket] = -len(calls)
        return together(calls), positions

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

    A unique job starts a write. It may be merged, and a fence remembers the key of a write's first job only. A job
    with `unique_for` also ends its write, since it may be merged into a job that is gone, which nothing can wait for.
    """
    piece: list[OutboxJob] = []
    size = 0
    for job in jobs:
        if piece and (job.placement.unique or piece[-1].placement.unique_for or size >= MAX_BATCH_JOBS):
            yield piece
            piece, size = [], 0
        piece.append(job)
        size += job.placement.work + len(job.parents)
    if piece:
        yield piece
