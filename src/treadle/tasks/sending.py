"""Stores the jobs of one enqueue, with what they get from their surroundings: a job's tags and the hooks' headers."""

from collections.abc import Callable, Iterable
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeAlias

from msgspec import structs

from treadle.client.client import Client, Transaction
from treadle.client.current import current
from treadle.client.ids import id_of
from treadle.client.inserts import in_chunks, insert, together
from treadle.client.job import Job
from treadle.client.tickets import Ticket
from treadle.engines.ops import Op
from treadle.engines.records import Condition, Inserted, NewJobs, Placement
from treadle.model.errors import JobRefused, TreadleError, how_many_stored
from treadle.tasks.outgoing import Sending
from treadle.tasks.transactions import enqueue_in

Calls: TypeAlias = Iterable[tuple[Placement, bytes]]
IfRefused: TypeAlias = Callable[[Placement, bytes, JobRefused], tuple[Placement, bytes]]
"""Gives the job to store in place of one that a hook has refused."""


def inherited_tags() -> tuple[str, ...]:
    """Return the tags of the job that the calling code runs in, if any."""
    job = current.get(None)
    return tuple(job.tags) if job is not None and job.details else ()


def with_tags(placement: Placement, tags: tuple[str, ...]) -> Placement:
    """Give a job inherited tags, unless it has its own.

    A job that has been cancelled may not pass its tags on, or the work of a cancelled tag could spread for ever.
    """
    if not (tags and placement.inherits_tags):
        return placement
    if (job := current.get()).revoked:
        job.raise_if_cancelled()
    return structs.replace(placement, tags=tags)


def inheriting(calls: Calls) -> Calls:
    """Give each call, as it is read, the tags of the job that the calling code runs in."""
    tags = inherited_tags()
    return ((with_tags(placement, tags), body) for placement, body in calls) if tags else calls


def stamp_all(sending: Sending, calls: Calls) -> Calls:
    """Show each call to the app's enqueue hooks as it is read, if the app has any."""
    if not sending.client.enqueue_hooks:
        return calls
    return ((placement, sending.stamp(placement, body)) for placement, body in calls)


def _stamp_or_replace(sending: Sending, calls: Calls, if_refused: IfRefused) -> Calls:
    for placement, body in calls:
        try:
            yield placement, sending.stamp(placement, body)
        except JobRefused as refusal:
            yield if_refused(placement, body, refusal)


def redeem_parents(client: Client, jobs: NewJobs) -> Op[None]:
    """Put a key in place of each parent that was enqueued in a transaction, and so has only a ticket."""
    if client.relay or client.find_transaction:
        for position, placement in enumerate(jobs.placements):
            if placement.after and Ticket in map(type, placement.after):
                keys = []
                for parent in placement.after:
                    keys.append((yield from client.redeem(parent)))
                jobs.placements[position] = structs.replace(placement, after=tuple(keys))


def store_all(client: Client, calls: Calls, transaction: Transaction | None = None) -> Op[list[Job[Any]]]:
    """Store any number of jobs in atomic chunks. An error says how many jobs were stored before it."""
    jobs: list[Job[Any]] = []
    calls = inheriting(calls)
    with Sending(client) as sending:
        if transaction:
            return (yield from enqueue_in(transaction, client, stamp_all(sending, calls)))
        try:
            for chunk in in_chunks(stamp_all(sending, calls)):
                yield from client.lane_order.keep(chunk.placements)
                yield from redeem_parents(client, chunk)
                inserted = yield from insert(client.engine, chunk)
                aliases = map(attrgetter("alias"), chunk.placements)
                lines = map(attrgetter("line"), chunk.placements)
                jobs += map(Job, repeat(client), inserted.keys, aliases, inserted.new, lines)
        except TreadleError as error:
            error.stored = len(jobs)
            raise
        except Exception as error:
            error.add_note(how_many_stored(len(jobs)))
            raise
        except BaseException as interrupt:  # Ctrl-C or a cancel can come while a write is on its way.
            interrupt.add_note(
                f"{len(jobs)} jobs were stored for certain, and the next chunk may have been too."
            )
            raise
    return jobs


def send_jobs(
    client: Client, jobs: NewJobs, condition: Condition | None = None, *, if_refused: IfRefused | None = None
) -> Op[Inserted]:
    """Store the jobs in one write, which hooks see as one enqueue. A refused job stops all, without `if_refused`."""
    if tags := inherited_tags():
        jobs = NewJobs([with_tags(placement, tags) for placement in jobs.placements], jobs.bodies)
    # A write with a condition is Treadle's own, such as a schedule's. It follows no commit, so it need not wait.
    if condition is None:
        yield from client.lane_order.keep(jobs.placements)
    yield from redeem_parents(client, jobs)
    if not (client.enqueue_hooks and jobs.bodies):
        return (yield from insert(client.engine, jobs, condition))
    with Sending(client) as sending:
        calls = zip(jobs.placements, jobs.bodies, strict=True)
        jobs = together(
            _stamp_or_replace(sending, calls, if_refused) if if_refused else stamp_all(sending, calls)
        )
        inserted = yield from insert(client.engine, jobs, condition)
        if len(jobs.bodies) == 1:
            sending.stored_as(id_of(inserted.keys[0], jobs.placements[0].alias))
    return inserted
