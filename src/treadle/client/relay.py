"""Moves jobs that users have committed in their own transactions from the outbox into the store, each exactly once.

Jobs are moved as `structures/handover.py` describes: a batch is staged, inserted behind a fence, and then forgotten.
Whoever finds a batch staged takes the last two steps.
"""

import math
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import msgpack

from treadle.client.ids import key_in
from treadle.client.reads import map_jobs
from treadle.client.tickets import TicketedJob, Tickets, is_ticket
from treadle.engines.keyspace import decode, encode
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    MAX_BATCH_JOBS,
    Fence,
)
from treadle.model.errors import StoreError, StoreUnavailable
from treadle.model.jobs import State

if TYPE_CHECKING:
    from treadle.engines.postgres.outbox import Outbox

KEEP_STEPS = 24 * 3600  # A failover of the store can undo a job's end, so its steps outlast that by far.

_STORE_ID = "store id"  # The private key by which an outbox knows the store that it feeds.
_LONGEST_CATCH_UP = 1.0
_REST_AFTER_FAILURE = 30


_decode = msgpack.Decoder(TicketedJob).decode


class Relay:
    """Moves an outbox's jobs into a store. Any number of processes may do that at once."""

    def __init__(self, outbox: "Outbox", engine: Engine) -> None:
        self.outbox = outbox
        self._engine = engine
        self._private = engine.keyspaces["private"]
        self._tickets = Tickets(engine)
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
                yield from self._tickets.store(piece, Fence(source, number + offset))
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
        """Flush for a moment before another call, which may itself work while the outbox is out of reach."""
        if (now := time.monotonic()) >= self._rest_until:
            try:
                yield from self.flush(until=now + _LONGEST_CATCH_UP)
            except StoreError as error:
                if self.outbox.engine is self._engine and isinstance(error, StoreUnavailable):
                    raise  # That call would only wait for the same server again.
                self._rest_until = time.monotonic() + _REST_AFTER_FAILURE

    def find(self, job_id: str) -> Op[int | None]:
        """Return the key of the job that has this id or ticket, even if it is still in the outbox."""
        if is_ticket(job_id):
            if not (key := (yield from self._tickets.find(job_id))):
                yield from self.flush()
            return key or (yield from self._tickets.find(job_id))
        if not key_in(job_id):
            yield from self.catch_up()  # A job that is waiting there may be about to take this custom id.
        return (yield from self._engine.find(job_id, key_in(job_id)))

    def _store_id(self) -> Op[str]:
        while (stored := (yield from self._private.read([_STORE_ID]))[0]) is None:
            yield from self._private.swap(_STORE_ID, None, encode(os.urandom(12).hex()), None)
        return str(decode(stored))

    def sweep_steps(self) -> Op[None]:
        """Delete the old steps, from users' transactions, of jobs that have completed or are gone."""
        after = 0
        while keys := (yield from self.outbox.jobs_with_old_steps(after, KEEP_STEPS)):
            states = dict((yield from map_jobs(self._engine, keys, lambda job: (job.key, job.state))))
            done = [key for key in keys if states.get(key, State.COMPLETED) is State.COMPLETED]
            yield from self.outbox.delete_steps(done)
            after = keys[-1]


def _pieces(jobs: list[TicketedJob]) -> Iterator[list[TicketedJob]]:
    """Split a batch into writes of a bounded size, in the same way every time.

    A unique job starts a write. It may be merged, and a fence remembers the key of a write's first job only. A job
    with `unique_for` also ends its write, since it may be merged into a job that is gone, which nothing can wait for.
    """
    piece: list[TicketedJob] = []
    size = 0
    for job in jobs:
        if piece and (job.placement.unique or piece[-1].placement.unique_for or size >= MAX_BATCH_JOBS):
            yield piece
            piece, size = [], 0
        piece.append(job)
        size += job.placement.work + len(job.parents)
    if piece:
        yield piece
