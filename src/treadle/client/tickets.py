"""Stores and finds the jobs that were enqueued in a transaction, whose ids were needed before they could be stored.

A job gets its key only when it is stored. So such a job goes by a ticket: an id that its producer has made up. That
becomes the job's custom id in the store. If the job has a custom id already, or may be merged into another, a private
key leads from the ticket to the job.
"""

import os
import re
from itertools import count

from msgspec import Struct, structs

from treadle.client.ids import id_of, key_in
from treadle.client.inserts import empty_job, insert, together
from treadle.client.reads import store_time
from treadle.engines.keyspace import encode
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Fence, NewJobs, Placement
from treadle.model.errors import JobNotFound
from treadle.model.jobs import State
from treadle.policy.history import replayed

_TICKET = re.compile("t[0-9a-f]{24}")
_KEEP_POINTERS = 7 * 24 * 3600 * 1000
_ticket_numbers = count(2**52)


class Ticket(int):
    """Stands in for the key of a job that waits for a commit. Its own value is just above every key."""

    id: str
    key: int | None = None  # Set once the job has been found in the store.

    @classmethod
    def new(cls) -> "Ticket":
        ticket = cls(next(_ticket_numbers))
        ticket.id = f"t{os.urandom(12).hex()}"
        return ticket


class TicketedJob(Struct, array_like=True, gc=False):
    """A job that waits for a commit, as a row of the outbox or in memory.

    Its placement has an alias and no `after`. Each of its `parents` is a key or a ticket.
    `releases` is the ticket of a delayed job that is to run as soon as this one has been stored.
    """

    ticket: str
    placement: Placement
    parents: list[int | str]
    body: bytes
    releases: str | None = None


def _pointer(ticket: str) -> str:
    return f"ticket {ticket}"


def is_ticket(job_id: str) -> bool:
    return bool(_TICKET.fullmatch(job_id))


class Tickets:
    """Stores jobs that have tickets, and finds them by their tickets afterwards."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._private = engine.keyspaces["private"]

    def find(self, ticket: str) -> Op[int | None]:
        """Return the key of the job that has this ticket, or None if it has not been stored."""
        if key := (yield from self._engine.find(ticket, None)):
            return key
        (pointer,) = yield from self._private.read([_pointer(ticket)])
        return int(pointer) if pointer else None

    def store(self, piece: list[TicketedJob], fence: Fence | None = None) -> Op[None]:
        """Store the jobs in one write. With a fence, that is safe to repeat."""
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
                if fence and position and not any(inserted.new):
                    key = yield from self._engine.find(job.placement.alias or "", None)
                if key:
                    yield from self._private.swap(_pointer(job.ticket), None, encode(key), _KEEP_POINTERS)
            if job.releases and (barrier := (yield from self.find(job.releases))):
                note = replayed((yield from store_time(self._engine)) / MICRO)
                yield from self._engine.change("retry", [barrier], [State.SCHEDULED], note)

    def _linked(self, piece: list[TicketedJob], gone: set[int]) -> Op[tuple[NewJobs, list[int]]]:
        """Return the jobs with their parents as an insert takes them, and the position of each among them.

        A parent that does not exist is replaced by an empty job, to be cancelled along with its dependants. It expires
        if this process dies before it has cancelled that job.
        """
        calls, positions, known = list[tuple[Placement, bytes]](), list[int](), dict[int | str, int]()
        for job in piece:
            for parent in job.parents:
                if parent not in known:
                    key = parent if isinstance(parent, int) else (yield from self.find(parent))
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
