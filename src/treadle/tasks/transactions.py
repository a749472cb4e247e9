"""Enqueues jobs in a user's own transaction, so that they are stored only if it commits.

They wait in the outbox, from which `client/relay.py` moves them on, or else in memory until the commit.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import Any

from msgspec import msgpack, structs

from treadle.client.client import Client, Transaction
from treadle.client.inserts import empty_job, in_chunks
from treadle.client.job import Job
from treadle.client.relay import Relay
from treadle.client.tickets import Ticket, TicketedJob
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import MICRO, Conflict, Placement
from treadle.model.errors import DuplicateJob, InvalidOption, JobNotFound, TreadleError
from treadle.model.limits import MAX_SECONDS

_MOST_BYTES = 256 * 2**20
_encode = msgpack.Encoder().encode

contexts_for_tests: list[Callable[[], AbstractContextManager[None]]] = []
"""An integration that can see users' transactions adds a context here, which a sandbox and an inline drain enter.

It takes the transactions that are open by then for the test's own. They never commit, so nothing may wait for them.
"""


def relay_of(client: Client) -> Relay:
    if client.relay is None:
        raise InvalidOption(
            f"connection= needs the store to be that database, but it is {client.engine.address}. "
            "To keep this store, name the database as well: App(url, outbox='postgresql://...')."
        )
    return client.relay


def transaction_for(
    client: Client, connection: UserConnection | None, on_commit: bool
) -> Op[Transaction | None]:
    """Return the transaction that an enqueue belongs to: that of its connection, or else the caller's open one.

    A store in memory, as in a test, does not use a connection that it is given, and takes the jobs at once.
    """
    if connection:
        return connection if client.engine.shared else None
    return (yield from client.find_transaction()) if on_commit and client.find_transaction else None


def enqueue_in(
    transaction: Transaction,
    client: Client,
    calls: Iterable[tuple[Placement, bytes]],
    *,
    behind_barrier: bool = False,
) -> Op[list[Job[Any]]]:
    """Have the jobs stored if the transaction commits. A parent of -n is the nth of these jobs.

    With `behind_barrier`, none of them starts until the last has reached the store. Otherwise the first jobs of a large
    workflow could be past retention before their dependants had arrived.
    """
    jobs, rows = yield from _give_tickets(client, calls, behind_barrier)
    if not isinstance(transaction, UserConnection):
        yield from transaction(_store_committed(client, rows))
    elif rows:
        yield from relay_of(client).outbox.add(transaction, list(map(_encode, rows)))
    return jobs


def _store_committed(client: Client, rows: list[TicketedJob]) -> Op[None]:
    """Store jobs that have waited in memory, in the same writes as they would have had with no transaction."""
    left = iter(rows)
    # The parents are put back only because they count towards the size of a write.
    sized = ((structs.replace(row.placement, after=(0,) * len(row.parents)), row.body) for row in rows)
    try:
        for chunk in in_chunks(sized):
            yield from client.tickets.store(list(islice(left, len(chunk.bodies))))
    except TreadleError as error:
        error.add_note("The transaction was committed, but an enqueue that had waited for it failed.")
        raise


def _give_tickets(
    client: Client, calls: Iterable[tuple[Placement, bytes]], behind_barrier: bool
) -> Op[tuple[list[Job[Any]], list[TicketedJob]]]:
    """Return a handle for each call, and the jobs to store after the commit."""
    jobs: list[Job[Any]] = []
    rows: list[TicketedJob] = []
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
        rows.append(TicketedJob(ticket.id, stored, parents, body))
        jobs.append(Job(client, ticket, stored.alias, line=stored.line))
    return jobs, _with_barrier(rows) if behind_barrier else rows


def _with_barrier(rows: list[TicketedJob]) -> list[TicketedJob]:
    """Make a workflow's first jobs wait for an empty job that is never due, and have its last row release that one."""
    barrier, own = Ticket.new().id, {row.ticket for row in rows}
    for row in rows:
        if not row.placement.unique and own.isdisjoint(row.parents):
            row.parents.append(barrier)
    rows[-1].releases = barrier
    placement, body = empty_job(rows[0].placement, delay=MAX_SECONDS * MICRO, alias=barrier)
    return [TicketedJob(barrier, placement, [], body), *rows]


def _reference_to(parent: int) -> int | str:
    return (parent.key or parent.id) if isinstance(parent, Ticket) else parent


def _refuse_duplicate(client: Client, alias: str) -> Op[None]:
    with suppress(JobNotFound):
        states = yield from client.states([(yield from client.key_of(alias))])
        if not all(state.finished for state in states.values()):
            raise DuplicateJob(alias)
