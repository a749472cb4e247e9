"""Workflows: calls joined by `then` and `gather`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

from msgspec import Struct, structs

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.engines.ops import arun, run
from treadle.engines.postgres.user_connections import UserConnection, adapt
from treadle.engines.records import BUILT_IN_TASKS, MAX_PARENTS, Placement, split_line
from treadle.model import celery_spellings, limits
from treadle.model.errors import InvalidOption, JobCancelled, JobFailed
from treadle.tasks import options
from treadle.tasks.plans import Plan, Tail

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
A_contra = TypeVar("A_contra", contravariant=True)

DEFAULT_QUEUE = "default"


@contextmanager
def _refusing_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InvalidOption("The workflow is nested too deeply. Gather its calls in one list.") from None


class Takes(Protocol[A_contra, P, R]):
    """A task whose first parameter takes the previous step's result. Type checkers use this to check `then`."""

    def prepare(self, argument: A_contra, /, *args: P.args, **kwargs: P.kwargs) -> "Flow[R]": ...


class Flow(Struct, Generic[R], frozen=True, gc=False):
    """A workflow: one prepared call, or several that are joined with `then` and `gather`.

    Nothing is stored until it is enqueued.
    """

    if not TYPE_CHECKING:  # A type checker would take it for a promise of every attribute.

        def __getattr__(self, name):
            raise celery_spellings.no_attribute(self, name, celery_spellings.FLOW)

    @overload
    def then(self, step: "Flow[T]", /) -> "Flow[T]": ...
    @overload
    def then(self, step: Takes[R, P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Flow[T]": ...
    def then(self, step: Any, /, *args: Any, **kwargs: Any) -> "Flow[Any]":
        """Return a workflow that runs `step` after this one.

        If `step` is a task, it gets this workflow's result and then `args`. A prepared call gets only its own
        arguments.
        """
        if isinstance(step, Flow) and (args or kwargs):
            raise InvalidOption("A prepared call already has its arguments.")
        parts = self.parts if isinstance(self, Chain) else (self,)
        return Chain((*parts, _as_flow(step, args, kwargs)))

    def using(
        self,
        *,
        connection: object = None,
        on_commit: Literal[False] | None = None,
        tags: str | Iterable[str | int] | None = None,
    ) -> "Flow[R]":
        """Return the same workflow, but enqueued in this connection's transaction, or with these tags on every call.

        With `on_commit=False`, it does not wait for Django's open transaction.
        """
        flow = self if tags is None else Tagged(self, limits.tags(tags))
        if connection is None and on_commit is None:
            return flow
        return WithTransactionOptions(
            flow, None if connection is None else adapt(connection), options.waits(on_commit)
        )

    def enqueue(self) -> Job[R]:
        """Store all of the workflow's jobs, or none of them. Returns the last job, whose result is the workflow's."""
        return run(self.own_plan().enqueue())

    async def aenqueue(self) -> Job[R]:
        """The asyncio form of `enqueue`: store the workflow, and return its last job."""
        return await arun(self.own_plan().enqueue())

    def own_plan(self) -> Plan:
        """Lay the workflow out as jobs of the app that it belongs to. It is internal."""
        with _refusing_deep_nesting():
            client = self.owner()
        if client is None:
            raise InvalidOption("An empty gather belongs to no app. Follow it with then(), or give it app=.")
        return self.plan(client)

    def plan(self, client: Client) -> Plan:
        """Lay the workflow out as jobs of this client's app, of which the last has its result. It is internal."""
        plan = Plan(client)
        with _refusing_deep_nesting():
            plan.single(self.lay_out(plan, None))
        return plan

    def owner(self) -> Client | None:
        """Return the client of the app that the workflow belongs to, or None if it has no calls. It is internal."""
        raise NotImplementedError

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        """Add the workflow's jobs to a plan, after the jobs in `before`. It is internal."""
        raise NotImplementedError


class WithTransactionOptions(Flow[R], frozen=True, gc=False):
    """The workflow that `using(connection=)` or `using(on_commit=)` makes."""

    flow: Flow[R]
    connection: UserConnection | None
    on_commit: bool

    def owner(self) -> Client | None:
        return self.flow.owner()

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        plan.join_transaction(self.connection, self.on_commit)
        return self.flow.lay_out(plan, before)


class Tagged(Flow[R], frozen=True, gc=False):
    """The workflow that `using(tags=)` makes. Its calls keep any tags of their own, and inherit none."""

    flow: Flow[R]
    tags: tuple[str, ...]

    def owner(self) -> Client | None:
        return self.flow.owner()

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        start = len(plan.calls)
        tail = self.flow.lay_out(plan, before)
        plan.change_all(self._tagged, start)
        return tail

    def _tagged(self, placement: Placement) -> Placement:
        if split_line(placement.line)[1] in BUILT_IN_TASKS and not placement.tolerant:
            return placement
        return structs.replace(placement, tags=limits.tags(placement.tags + self.tags), inherits_tags=False)


class Chain(Flow[R], frozen=True, gc=False):
    """The workflow that `then` makes. Its parts run one after another."""

    parts: tuple[Flow[Any], ...]

    def owner(self) -> Client | None:
        return next(filter(None, (part.owner() for part in self.parts)), None)

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        for part in self.parts:
            before = part.lay_out(plan, before)
        assert before
        return before


class Gather(Flow[R], frozen=True, gc=False):
    """The workflow that `gather` makes. Its members run side by side."""

    members: tuple[Flow[Any], ...]
    client: Client | None
    tolerant: bool = False

    def owner(self) -> Client | None:
        return self.client or next(filter(None, (member.owner() for member in self.members)), None)

    def lay_out(self, plan: Plan, before: Tail | None) -> Tail:
        if before:
            before = Tail((plan.single(before),), "one", before.queue)
            if not self.members:
                return Tail((plan.nothing_after(before),), "one", before.queue)
        if not self.members:
            return Tail((), "list", DEFAULT_QUEUE)
        tail = self._lay_out_members(plan, before)
        # Only the members' own failures are tolerated, and not that of the step before them.
        return plan.also_after(tail, before) if before and self.tolerant else tail

    def _lay_out_members(self, plan: Plan, before: Tail | None) -> Tail:
        """Add the members' jobs. Many members are joined in a tree, so that no job has over `MAX_PARENTS` parents."""
        pieces = []
        for at in range(0, len(self.members), MAX_PARENTS):
            tails = [member.lay_out(plan, before) for member in self.members[at : at + MAX_PARENTS]]
            piece = Tail(tuple(map(plan.single, tails)), "list", tails[0].queue)
            if self.tolerant:
                piece = Tail((plan.tolerating(piece),), "one", piece.queue)
            if len(self.members) <= MAX_PARENTS:
                return piece
            pieces.append(plan.single(piece))
        while len(pieces) > MAX_PARENTS:
            groups = (tuple(pieces[at : at + MAX_PARENTS]) for at in range(0, len(pieces), MAX_PARENTS))
            pieces = [plan.single(Tail(group, "joined", piece.queue)) for group in groups]
        return Tail(tuple(pieces), "joined", piece.queue)


class HasClient(Protocol):
    """An app, as far as `gather` needs one."""

    @property
    def client(self) -> Client: ...


@overload
def gather(
    members: Iterable[Flow[R]], /, *, return_exceptions: Literal[False] = False, app: HasClient | None = None
) -> Flow[list[R]]: ...
@overload
def gather(
    members: Iterable[Flow[R]], /, *, return_exceptions: bool, app: HasClient | None = None
) -> Flow[list[R | JobFailed | JobCancelled]]: ...
@overload
def gather(
    members: Iterable[Any], /, *, return_exceptions: bool = False, app: HasClient | None = None
) -> Flow[list[Any]]: ...
def gather(
    members: Iterable[Any], /, *, return_exceptions: bool = False, app: HasClient | None = None
) -> Flow[list[Any]]:
    """Return a workflow that runs these side by side. Its result is the list of their results, in order.

    After `then`, a member that is a task and not a prepared call gets the result of the previous step. With
    `return_exceptions`, a member that fails or is cancelled gives its JobFailed or JobCancelled in place of a result.

    `app` is needed only to enqueue an empty gather on its own, since that has no task to say which app it belongs to.
    """
    if not isinstance(members, Iterable):
        raise limits.refuse("What is gathered", "a list of prepared calls", members)
    flows = tuple(_as_flow(member, (), {}) for member in members)
    return Gather(flows, app.client if app else None, bool(return_exceptions))


def _as_flow(step: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow[Any]:
    if isinstance(step, Flow):
        return step
    if not hasattr(step, "following"):
        raise limits.refuse("A workflow's step", "a task or a prepared call", step)
    flow: Flow[Any] = step.following(args, kwargs)
    return flow
