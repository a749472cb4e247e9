"""Prepared calls: the single jobs that workflows are made of."""

from collections.abc import Callable
from typing import TypeVar

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.job import Job
from treadle.client.tickets import Ticket
from treadle.engines.ops import Op, arun, run
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.records import MAX_PARENTS, Placement, split_line
from treadle.model.errors import InvalidOption
from treadle.tasks.no_app import NoApp
from treadle.tasks.outgoing import Sending
from treadle.tasks.plans import InputKind, Plan, Tail
from treadle.tasks.sending import inherited_tags, with_tags
from treadle.tasks.transactions import transaction_for
from treadle.tasks.workflows import Flow

R = TypeVar("R")


class Call(Flow[R], frozen=True, gc=False):
    """A task with its arguments and options, checked and encoded but not yet enqueued."""

    client: Client
    placement: Placement
    body: bytes
    connection: UserConnection | None = None
    on_commit: bool = True

    def __repr__(self) -> str:
        return f"<Call of {split_line(self.placement.line)[1]}>"

    def enqueue(self) -> Job[R]:
        """Store the call as a job, and return a handle on that job."""
        client, placement = self.client, self.placement
        if self.connection or (placement.after and _needs_a_plan(placement.after)):
            return super().enqueue()
        if client.find_transaction and (job := run(self._in_open_transaction())):
            return job
        if tags := inherited_tags():
            placement = with_tags(placement, tags)
        if not client.enqueue_hooks:
            key, new = client.writer.write(placement, self.body)
        else:
            with Sending(client) as sending:
                key, new = client.writer.write(placement, sending.stamp(placement, self.body))
                sending.stored_as(id_of(key, placement.alias))
        return Job(client, key, placement.alias, new, placement.line)

    async def aenqueue(self) -> Job[R]:
        """The asyncio form of `enqueue`: store the call as a job."""
        client, placement = self.client, self.placement
        if self.connection or (placement.after and _needs_a_plan(placement.after)):
            return await super().aenqueue()
        if client.find_transaction and (job := await arun(self._in_open_transaction())):
            return job
        if tags := inherited_tags():
            placement = with_tags(placement, tags)
        if not client.enqueue_hooks:
            key, new = await client.writer.awrite(placement, self.body)
        else:
            with Sending(client) as sending:
                body = sending.stamp(placement, self.body)
                key, new = await client.writer.awrite(placement, body)
                sending.stored_as(id_of(key, placement.alias))
        return Job(client, key, placement.alias, new, placement.line)

    def _in_open_transaction(self) -> Op[Job[R] | None]:
        """Enqueue the call in the caller's transaction. Returns None if there is none that it has to wait for."""
        transaction = yield from transaction_for(self.client, None, self.on_commit)
        return (yield from self.own_plan().store(transaction=transaction)) if transaction else None

    def for_later(self, what: str) -> "Call[R]":
        """Return the call, or refuse it if it names a connection, which `what` cannot use. It is internal."""
        if self.connection:
            raise InvalidOption(f"{what} stores its jobs by itself, so its task cannot have connection=.")
        return self

    def owner(self) -> Client:
        """Return the client of the app that prepared this call. It is internal."""
        return self.client

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        """Add this call's job to a workflow's plan, after the jobs in `before`. It is internal."""
        _check_owner(self, plan)
        plan.join_transaction(self.connection, self.on_commit)
        return plan.add(self.placement, self.body, before.jobs if before else ())


class Following(Flow[R], frozen=True, gc=False):
    """A workflow step whose first argument is the result of the step before it.

    Its body says which jobs supply that argument. That is known only when the workflow is laid out, so `encode` makes
    the body then, from the kind of input and the number of those jobs.
    """

    client: Client
    placement: Placement
    encode: Callable[[tuple[InputKind, int]], bytes]
    connection: UserConnection | None = None
    on_commit: bool = True

    def __repr__(self) -> str:
        return f"<Step of {split_line(self.placement.line)[1]}>"

    def owner(self) -> Client:
        return self.client

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        _check_owner(self, plan)
        plan.join_transaction(self.connection, self.on_commit)
        if before is None:
            task = split_line(self.placement.line)[1]
            raise InvalidOption(f"Nothing comes before {task} to give it a result. Use {task}.prepare(...).")
        return plan.add(self.placement, self.encode((before.kind, len(before.jobs))), before.jobs)


def _needs_a_plan(parents: tuple[int, ...]) -> bool:
    """Whether there are too many parents for one job, or any of them has only a ticket for its key."""
    return len(parents) > MAX_PARENTS or Ticket in map(type, parents)


def _check_owner(flow: Flow[R], plan: Plan) -> None:
    if isinstance(flow.owner(), NoApp):
        raise NoApp.refusal()
    if flow.owner() is not plan.client:
        raise InvalidOption(
            f"{flow!r} was prepared for another app. All of these jobs must belong to one app."
        )
