"""Enqueues jobs in a user's own transaction, by putting them in the outbox. `client/relay.py` moves them on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import msgpack, structs

from treadle.client.client import Client
from treadle.client.inserts import empty_job
from treadle.client.job import Job
from treadle.client.relay import OutboxJob, Relay, Ticket
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import MICRO, Conflict, Placement
from treadle.model.errors import DuplicateJob, InvalidOption, JobNotFound
from treadle.model.limits import MAX_SECONDS

_MOST_BYTES = 256 * 2**20
_encode = msgpack.Encoder().encode


def relay_of(client: Client) -> Relay:
    if client.relay is None:
        raise InvalidOption(
            f"connection= needs the store to be that database, but it is {client.engine.address}. "
            "To keep this store, name the database as well: App(url, outbox='postgresql://...')."
        )
    return client.relay


def put_in_outbox(
    client: Client,
    connection: UserConnection,
    calls: Iterable[tuple[Placement, bytes]],
    *,
    behind_barrier: bool = False,
) -> Op[list[Job[Any]]]:
    """Write all of the jobs in the connection's transaction, or none. A parent of -n is the nth of these jobs.

    With `behind_barrier`, none of them starts until the last has reached the store. Otherwise the first jobs of a large
    workflow could be past retention before their dependants had arrived.
    """
    outbox = relay_of(client).outbox
    jobs: list[Job[Any]] = []
    rows: list[OutboxJob] = []
    size = 0
    for placement, body in calls:
        if (size := size + len(body)) > _MOST_BYTES:
            raise InvalidOption(
                "One enqueue in a transaction can hold 256 MiB of jobs. Split it into several."
            )
        if placement.alias and placement.on_conflict == "error":
            yield from _refuse_duplicate(client, placement.alias)
        ticket = Ticket.new()
        parents = [
            _reference_to(jobs[-parent - 1].key if parent < 0 else parent) for parent in placement.after
        ]
        # Once the transaction has committed, nobody could be told of a duplicate.
        on_conflict: Conflict = "replace" if placement.on_conflict == "replace" else "keep"
        stored = structs.replace(
            placement, alias=placement.alias or ticket.id, on_conflict=on_conflict, after=()
        )
        rows.append(OutboxJob(ticket.id, stored, parents, body))
        jobs.append(Job(client, ticket, stored.alias, line=stored.line))
    if rows:
        yield from outbox.add(connection, list(map(_encode, _with_barrier(rows) if behind_barrier else rows)))
    return jobs


def _with_barrier(rows: list[OutboxJob]) -> list[OutboxJob]:
    """Make a workflow's first jobs wait for an empty job that is never due, and have its last row release that one."""
    barrier, own = Ticket.new().id, {row.ticket for row in rows}
    for row in rows:
        if not row.placement.unique and own.isdisjoint(row.parents):
            row.parents.append(barrier)
    rows[-1].releases = barrier
    placement, body = empty_job(rows[0].placement, delay=MAX_SECONDS * MICRO, alias=barrier)
    return [OutboxJob(barrier, placement, [], body), *rows]


def _reference_to(parent: int) -> int | str:
    return (parent.key or parent.id) if isinstance(parent, Ticket) else parent


def _refuse_duplicate(client: Client, alias: str) -> Op[None]:
    with suppress(JobNotFound):
        states = yield from client.states([(yield from client.key_of(alias))])
        if not all(state.finished for state in states.values()):
            raise DuplicateJob(alias)
