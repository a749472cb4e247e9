"""Stores the jobs of one enqueue, with what they get from their surroundings: a job's tags and a tracer's headers."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeAlias, TypeGuard

from msgspec import Raw, msgpack, structs

from treadle.client.client import Client, Send
from treadle.client.current import current
from treadle.client.ids import id_of
from treadle.client.inserts import in_chunks, insert
from treadle.client.job import Job
from treadle.client.relay import Ticket
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import Condition, Inserted, NewJobs, Placement
from treadle.model.errors import TreadleError, how_many_stored
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.tasks.transactions import put_in_outbox

_split = msgpack.Decoder(tuple[Raw, Raw, dict[str, Raw] | None]).decode


Calls: TypeAlias = Iterable[tuple[Placement, bytes]]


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


def stamp(send: Send, placement: Placement, body: bytes) -> bytes:
    """Return the body with the tracer's headers added. A header that the job already has keeps its value.

    If the headers would make the body too large to store, they are left out.
    """
    if not (headers := send.headers_for(placement)):
        return body
    args, kwargs, options = _split(body)
    own = msgpack.decode(options["headers"]) if options and "headers" in options else {}
    stamped = msgpack.encode((args, kwargs, {**(options or {}), "headers": {**headers, **own}}))
    return stamped if len(stamped) <= MAX_VALUE_BYTES else body


def tracing(client: Client) -> AbstractContextManager[Send | None]:
    """Return the context that one enqueue runs in. It gives None if the app has no tracer."""
    return client.on_send() if client.on_send else nullcontext()


def stamp_all(send: Send | None, calls: Calls) -> Calls:
    """Add the tracer's headers to each call as it is read, if there is a tracer."""
    return ((placement, stamp(send, placement, body)) for placement, body in calls) if send else calls


def is_transactional(connection: UserConnection | None, client: Client) -> TypeGuard[UserConnection]:
    """Whether jobs go into this connection's transaction. A store in memory, as in a test, takes them at once."""
    return connection is not None and client.engine.shared


def redeem_parents(client: Client, jobs: NewJobs) -> Op[None]:
    """Put a key in place of each parent that was enqueued in a transaction, and so has only a ticket."""
    if client.relay:
        for position, placement in enumerate(jobs.placements):
            if placement.after and Ticket in map(type, placement.after):
                keys = []
                for parent in placement.after:
                    keys.append((yield from client.redeem(parent)))
                jobs.placements[position] = structs.replace(placement, after=tuple(keys))


def store_all(client: Client, calls: Calls, connection: UserConnection | None = None) -> Op[list[Job[Any]]]:
    """Store any number of jobs in atomic chunks. An error says how many jobs were stored before it."""
    jobs: list[Job[Any]] = []
    calls = inheriting(calls)
    with tracing(client) as send:
        if is_transactional(connection, client):
            return (yield from put_in_outbox(client, connection, stamp_all(send, calls)))
        try:
            for chunk in in_chunks(stamp_all(send, calls)):
                yield from redeem_parents(client, chunk)
                inserted = yield from insert(client.engine, chunk)
                aliases = map(attrgetter("alias"), chunk.placements)
                jobs += map(Job, repeat(client), inserted.keys, aliases, inserted.new)
        except TreadleError as error:
            error.stored = len(jobs)
            raise
        except Exception as error:
            error.add_note(how_many_stored(len(jobs)))
            raise
    return jobs


def send_jobs(client: Client, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
    """Store the jobs in one write, which a tracer sees as one enqueue."""
    if tags := inherited_tags():
        jobs = NewJobs([with_tags(placement, tags) for placement in jobs.placements], jobs.bodies)
    yield from redeem_parents(client, jobs)
    if client.on_send is None or not jobs.bodies:
        return (yield from insert(client.engine, jobs, condition))
    with client.on_send() as send:
        stamped = list(map(partial(stamp, send), jobs.placements, jobs.bodies))
        inserted = yield from insert(client.engine, NewJobs(jobs.placements, stamped), condition)
        send.stored_as(id_of(inserted.keys[0], jobs.placements[0].alias))
    return inserted
