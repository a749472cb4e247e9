"""Enqueues jobs in a user's own transaction, by putting them in the outbox. `client/relay.py` moves them on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import msgpack, structs

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.client.relay import OutboxJob, Relay, Ticket, new_id
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Placement
from treadle.model.errors import DuplicateJob, InvalidOption, JobNotFound

_encode = msgpack.Encoder().encode


def relay_of(client: Client) -> Relay:
    if client.relay is None:
        raise InvalidOption(
            f"connection= needs the store to be that database, but it is {client.engine.address}. "
            "To keep this store, name the database as well: App(url, outbox='postgresql://...')."
        )
    return client.relay


def put_in_outbox(
    client: Client, connection: UserConnection, calls: Iterable[tuple[Placement, bytes]]
) -> Op[list[Job[Any]]]:
    """Write jobs in the connection's transaction. A parent of -n is the nth of these jobs."""
    outbox = relay_of(client).outbox
    jobs: list[Job[Any]] = []
    rows, size = list[bytes](), 0
    for placement, body in calls:
        if placement.alias and placement.on_conflict == "error":
            yield from _refuse_duplicate(client, placement.alias)
        job_id = placement.alias or new_id()
        parents = [
            _reference_to(jobs[-parent - 1].key if parent < 0 else parent) for parent in placement.after
        ]
        # Once the transaction has committed, nobody could be told of a duplicate.
        on_conflict: Any = "replace" if placement.on_conflict == "replace" else "keep"
        stored = structs.replace(placement, alias=job_id, on_conflict=on_conflict, after=())
        rows.append(_encode(OutboxJob(stored, parents, body)))
        jobs.append(Job(client, Ticket.of(job_id), job_id))
        size += len(body)
        if len(rows) >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
            yield from outbox.add(connection, rows)
            rows, size = [], 0
    if rows:
        yield from outbox.add(connection, rows)
    return jobs


def _reference_to(parent: int) -> int | str:
    return (parent.key or parent.id) if isinstance(parent, Ticket) else parent


def _refuse_duplicate(client: Client, alias: str) -> Op[None]:
    with suppress(JobNotFound):
        states = yield from client.states([(yield from client.key_of(alias))])
        if not all(state.finished for state in states.values()):
            raise DuplicateJob(alias)
