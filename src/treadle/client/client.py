"""One app's link to its store, through which it finds, reads and describes jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

from treadle.client.ids import key_in
from treadle.client.info import describe_job
from treadle.client.lane_order import LaneOrder
from treadle.client.profiles import read_profiles
from treadle.client.reads import map_jobs
from treadle.client.redactions import Redactions
from treadle.client.relay import Relay
from treadle.client.results import Results
from treadle.client.tickets import Ticket, Tickets, is_ticket
from treadle.client.waiting import Guards
from treadle.client.writer import Writer
from treadle.codec.signature import Signature
from treadle.codec.values import Codec
from treadle.engines import Location, anchored, open_engine, open_outbox
from treadle.engines.ops import Op
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    BUILT_IN_TASKS,
    GATHER,
    Detail,
    Query,
    Record,
    Sort,
    split_line,
)
from treadle.model import limits
from treadle.model.errors import JobNotFound
from treadle.model.jobs import JobInfo, Page, State
from treadle.policy.throttling import TaskLimits

T = TypeVar("T")

StateName: TypeAlias = (
    State | Literal["scheduled", "waiting", "pending", "processing", "completed", "failed", "cancelled"]
)
States: TypeAlias = StateName | Iterable[StateName] | None
Order: TypeAlias = Literal["asc", "desc"]

AfterCommit: TypeAlias = Callable[[Op[None]], Op[None]]
"""Takes an operation, and has it carried out once a user's open transaction has committed."""

Transaction: TypeAlias = UserConnection | AfterCommit
"""A user's open transaction. Jobs are written on its connection if that leads to the outbox, or else wait for it."""

MAX_PAGE = 1_000_000
_ANY_TASK = Signature("a task")


def make_query(
    state: str | Iterable[str] | None,
    task: str | None,
    queue: str | None,
    sort: Sort = "created",
    order: Order = "desc",
    *,
    tag: str | int | None = None,
) -> Query:
    """Check the filters that a user gave, and return them as a query."""
    several = isinstance(state, Iterable) and not isinstance(state, str)
    names = State if state is None else state if several else [state]
    return Query(
        tuple(dict.fromkeys(State(limits.one_of("state", name, list(State))) for name in names)),
        None if queue is None else limits.name("queue", queue),
        None if task is None else limits.name("task", task),
        "created" if limits.one_of("sort", sort, ("created", "priority")) == "created" else "priority",
        limits.one_of("order", order, ("asc", "desc")) == "desc",
        None if tag is None else limits.label("tag", tag),
    )


def _detail(with_args: bool, with_results: bool) -> Detail:
    return Detail.FULL if with_args else Detail.RESULT if with_results else Detail.SUMMARY


@lru_cache(64)
def _merged_codec(signatures: tuple[Signature, ...], favoured: Signature | None) -> Codec:
    models = {model.cls: model for each in signatures for model in each.codec.models}
    names = Counter(model.name for model in models.values())
    unambiguous = (model for model in models.values() if names[model.name] == 1)
    return Codec([*unambiguous, *(favoured.codec.models if favoured else ())])


class Client:
    """The engine that an app is bound to, with the reads of jobs that every interface shares."""

    def __init__(self, location: Location, namespace: str, outbox_url: str | None = None) -> None:
        self._outbox_url = outbox_url
        self.signatures: dict[str, Signature] = {}
        self.declared_limits: dict[str, TaskLimits] = {}
        self.wait_guards: Guards = []
        self.enqueue_hooks: list[Callable[[Any], object]] = []
        self.own_tasks = set(BUILT_IN_TASKS)  # Treadle makes their jobs for itself, so hooks do not see them.
        # An integration that can see users' transactions sets this. It gives the one that the caller has open.
        self.find_transaction: Callable[[], Op[Transaction | None]] | None = None
        self.on_bind: list[Callable[[Engine], None]] = []
        engine = open_engine(location, namespace)
        self.location, self.namespace = anchored(location, engine), namespace
        self.bind(engine)

    def move_to(self, location: Location, namespace: str) -> None:
        """Close the current store, and use another from now on. No jobs are copied."""
        engine = open_engine(location, namespace)
        self.close()
        self.location, self.namespace = anchored(location, engine), namespace
        self.bind(engine)

    def bind(self, engine: Engine) -> None:
        self.engine = engine
        self.redactions = Redactions(engine)
        self.tickets = Tickets(engine)
        self.results = Results(engine, self.wait_guards)
        outbox = open_outbox(self._outbox_url, engine, self.namespace)
        self.relay = Relay(outbox, engine) if outbox else None
        self.lane_order = LaneOrder(self.relay, self.declared_limits)
        self.writer = Writer(engine, self.lane_order)
        for notify in self.on_bind:
            notify(engine)

    def close(self) -> None:
        self.engine.close()
        if self.relay:
            self.relay.outbox.engine.close()

    def catch_up(self) -> Op[None]:
        """Bring in the jobs that have been committed to the outbox, so that a read sees them with no worker running."""
        if self.relay:
            yield from self.relay.catch_up()

    def signature_of(self, record: Record) -> Signature:
        return self.signature_for(split_line(record.line)[1])

    def signature_for(self, task: str) -> Signature:
        """Return the signature that decodes a task's arguments and results. An unknown task gets a generic one."""
        if task != GATHER:
            return self.signatures.get(task, _ANY_TASK)
        gathered = Signature(GATHER)
        gathered.codec = self.codec_for_all()
        return gathered

    def codec_for_all(self, task: str | None = None) -> Codec:
        """Return the codec for values that no annotation describes: signals, output and gathered results.

        It has the classes of all the app's tasks. Of classes whose names clash, it has only the one that `task` names.
        """
        if not self.signatures:
            return _ANY_TASK.codec
        return _merged_codec(tuple(self.signatures.values()), self.signatures.get(task or ""))

    def key_of(self, job_id: str) -> Op[int]:
        """Return the key of the job with this custom or generated id. Raises JobNotFound."""
        if not isinstance(job_id, str):
            raise limits.refuse("A job's id", "text", job_id)
        if not job_id.isprintable():
            key = None
        elif self.relay:
            key = yield from self.relay.find(job_id)
        elif is_ticket(job_id):
            key = yield from self.tickets.find(job_id)
        else:
            key = yield from self.engine.find(job_id, key_in(job_id))
        if key is None:
            raise JobNotFound(job_id)
        return key

    def redeem(self, key: int) -> Op[int]:
        """Return a key as it is, or the key that a ticket stands for. Raises JobNotFound before the job's commit."""
        if not isinstance(key, Ticket):
            return key
        if key.key is None:
            try:
                key.key = yield from self.key_of(key.id)
            except JobNotFound as error:
                error.add_note(
                    "It was enqueued in a transaction, which may be open still, or have been rolled back."
                )
                raise
        return key.key

    def have_ended(self, keys: list[int]) -> Op[list[bool]]:
        """Say of each of up to MAX_BATCH_JOBS jobs whether it has finished or is gone."""
        if Ticket in map(type, keys):
            tickets, keys = keys, []
            for ticket in tickets:
                keys.append((yield from self.redeem(ticket)))
        return list(map(set((yield from self.engine.ended(keys))).__contains__, keys))

    def ended_among(self, ids: list[str]) -> Op[list[str]]:
        """Return the ids of those of up to MAX_BATCH_JOBS jobs that have finished or are gone."""
        printable = list(filter(str.isprintable, ids))
        holders = yield from self.engine.find_all(printable)
        # A job's custom id comes before another job's generated one, as in `key_of`.
        likely = {
            each: key
            for each, holder in zip(printable, holders, strict=True)
            if (key := holder or key_in(each))
        }
        unfinished = yield from self._unfinished(likely)
        # Any other id may belong to a job that is still in the outbox, so it gets a full lookup.
        keys: dict[str, int] = {}
        for job_id in set(ids) - unfinished:
            with suppress(JobNotFound):
                keys[job_id] = yield from self.key_of(job_id)
        unfinished |= yield from self._unfinished(keys)
        return [job_id for job_id in ids if job_id not in unfinished]

    def _unfinished(self, keys: dict[str, int]) -> Op[set[str]]:
        ended = (yield from self.have_ended(list(keys.values()))) if keys else []
        return {job_id for job_id, has_ended in zip(keys, ended, strict=True) if not has_ended}

    def read(
        self, keys: Sequence[int], *, with_args: bool = True, with_results: bool = False
    ) -> Op[list[tuple[Record, JobInfo]]]:
        """Return each job's record and description. `with_args` includes the results as well."""
        return self._described(keys, _detail(with_args, with_results), lambda record, info: (record, info))

    def _described(
        self, keys: Sequence[int], detail: Detail, keep: Callable[[Record, JobInfo], T]
    ) -> Op[list[T]]:
        def describe(record: Record) -> T:
            return keep(record, describe_job(record) if detail is Detail.SUMMARY else self.describe(record))

        if detail is Detail.FULL:
            yield from self.redactions.refresh()
        return (yield from map_jobs(self.engine, keys, describe, detail))

    def describe(self, record: Record, signature: Signature | None = None) -> JobInfo:
        """Describe a job with its values. If it was read in full, `redactions` must have been refreshed."""
        redacted = self.redactions.of(split_line(record.line)[1])
        return describe_job(record, signature or self.signature_of(record), redacted)

    def states(self, keys: Sequence[int]) -> Op[dict[int, State]]:
        """Return the state of each of these jobs that exists, by key."""
        return dict((yield from map_jobs(self.engine, keys, lambda record: (record.key, record.state))))

    def counts(self, queue: str | None = None) -> Op[dict[State, int]]:
        """Return the number of jobs in each state, in one queue or in all of them."""
        yield from self.catch_up()
        tallies, _ = yield from self.engine.tallies()
        counts = dict.fromkeys(State, 0)
        for tally in tallies:
            if queue in (None, split_line(tally.line)[0]):
                counts[tally.state] += tally.jobs
        return counts

    def total_concurrency(self) -> Op[int]:
        """Return how many jobs the live workers can run at once."""
        return sum(profile.concurrency for profile in (yield from read_profiles(self.engine)))

    def page(
        self, query: Query, offset: int, limit: int, *, with_args: bool = True, with_results: bool = False
    ) -> Op[Page[JobInfo]]:
        """Return one page of the jobs that match, leaving out any whose state stopped matching during the read."""
        limits.whole("offset", offset, 0)
        yield from self.catch_up()
        keys, total = yield from self.engine.select(query, offset, limits.whole("limit", limit, 0, MAX_PAGE))
        found = yield from self._described(keys, _detail(with_args, with_results), lambda _, info: info)
        return Page([job for job in found if job.state in query.states], total)
