"""One app's link to its store, and the operations on many jobs."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import structs

from treadle.client.bulk_order import in_safe_order
from treadle.client.ids import key_in
from treadle.client.info import describe_job
from treadle.client.lane_order import LaneOrder
from treadle.client.profiles import read_profiles
from treadle.client.reads import map_jobs, read_jobs, store_time
from treadle.client.redactions import Redactions
from treadle.client.relay import Relay
from treadle.client.results import Results
from treadle.client.room import delete_with_logs
from treadle.client.streams import streams_among
from treadle.client.tickets import Ticket, Tickets, is_ticket
from treadle.client.waiting import Guards
from treadle.client.writer import Writer
from treadle.codec.signature import Signature
from treadle.codec.values import Codec
from treadle.engines import Location, anchored, open_engine, open_outbox
from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op, Sleep
from treadle.engines.postgres.user_connections import UserConnection
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    BUILT_IN_TASKS,
    GATHER,
    MICRO,
    RETURN,
    Action,
    Detail,
    Query,
    Record,
    Sort,
    split_line,
)
from treadle.model import limits
from treadle.model.errors import JobNotFound
from treadle.model.jobs import UNFINISHED, JobInfo, Page, State
from treadle.policy.history import replayed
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
APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "cancel": UNFINISHED,
    "retry": (State.SCHEDULED, State.FAILED, State.CANCELLED),
    "delete": tuple(State),
}
PAST_TENSE: dict[Action, str] = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}
_CHANGED_AT_ONCE = 125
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


def applicable(query: Query, action: Action) -> Query:
    """Narrow a query to the states that the action applies to."""
    states = tuple(state for state in query.states if state in APPLIES_TO[action])
    return structs.replace(query, states=states)


def _detail(with_args: bool, with_results: bool) -> Detail:
    return Detail.FULL if with_args else Detail.RESULT if with_results else Detail.SUMMARY


def _pause_after(began: float) -> Sleep:
    """Return a pause to take between the pieces of a long change, so that SQLite's other writers get a turn."""
    return Sleep(min(time.monotonic() - began, 0.02) / 4)


def _needs_retry(record: Record, retried: int) -> bool:
    """Whether a retry of the job `retried` must retry this record's job, which is that job or one of its ancestors."""
    return record.state in (APPLIES_TO["retry"] if record.key == retried else (State.FAILED, State.CANCELLED))


@lru_cache(64)
def _merged_codec(signatures: tuple[Signature, ...], favoured: Signature | None) -> Codec:
    models = {model.cls: model for each in signatures for model in each.codec.models}
    names = Counter(model.name for model in models.values())
    unambiguous = (model for model in models.values() if names[model.name] == 1)
    return Codec([*unambiguous, *(favoured.codec.models if favoured else ())])


class Client:
    """The engine that an app is bound to, with the reads and changes of jobs that every interface shares."""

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

    def change(self, action: Action, keys: Sequence[int], states: Sequence[State] | None = None) -> Op[int]:
        """Cancel, retry or delete those of the jobs that are in `states`. Returns how many were changed.

        The job of a stream is changed through `StreamState`, so that the stream keeps its position.
        """
        states = states or APPLIES_TO[action]
        streams = [] if action == "retry" else (yield from streams_among(self, keys))
        stream_keys = {job.key for _, job in streams}
        changed = yield from self._change(action, [key for key in keys if key not in stream_keys], states)
        for stream, job in streams:  # Streams come last, since saving a position needs room in the store.
            changed += yield from (
                stream.cancel_job(job.key, states) if action == "cancel" else stream.delete_job(job, states)
            )
        return changed

    def _change(self, action: Action, keys: Sequence[int], states: Sequence[State]) -> Op[int]:
        note = replayed((yield from store_time(self.engine)) / MICRO) if action == "retry" else ""

        def change_some(piece: Sequence[int]) -> Op[tuple[int, int]]:
            began = time.monotonic()
            if action == "delete":
                handled, changed = yield from delete_with_logs(self.engine, piece, states)
            else:
                handled, changed = yield from self.engine.change(action, piece, states, note)
            if handled < len(keys):
                yield _pause_after(began)
            return handled, changed

        changed = sum((yield from piece_by_piece(keys, change_some, _CHANGED_AT_ONCE)))
        if action == "delete" and changed:
            yield from self.release_space()
        return changed

    def release_space(self) -> Op[None]:
        """Give the room that deletes have freed back to the system."""
        while True:
            began = time.monotonic()
            if not (yield from self.engine.release_space()):
                return
            yield _pause_after(began)

    def retry(self, key: int) -> Op[bool]:
        """Retry a job, and the failed and cancelled jobs that it waits for. Returns False if that changed nothing."""
        blocked, frontier = set[int](), [key]
        while frontier:
            records = yield from read_jobs(self.engine, frontier)
            if len(records) < len(frontier):
                return False  # It waits for a job that has been deleted, so it can never run.
            parents = set[int]()
            for record in records:
                if _needs_retry(record, key):
                    blocked.add(record.key)
                    parents.update((yield from self._awaited_by(record)))
            frontier = sorted(parents - blocked)
        # Retrying a job revives the dependants that it had stopped, so the jobs are retried oldest first.
        return bool((yield from self.change("retry", sorted(blocked))))

    def _awaited_by(self, job: Record) -> Op[Iterable[int]]:
        """Return the parents that a job which is being retried may still need to run."""
        if not job.details.after:
            return ()
        # The store counts a tolerant gather's members as done however they have ended. A deleted one stays so.
        if job.is_tolerant_gather:
            return (yield from self.states(job.details.after))
        return (yield from self.engine.unmet(job.key))

    def change_all(self, action: Action, query: Query) -> Op[int]:
        """Change the jobs that match now. Later jobs are left alone, so the call ends however fast they arrive."""
        query = applicable(query, action)
        return (yield from self.change_found(action, query, (yield from self.matching_keys(query))))

    def change_found(self, action: Action, query: Query, keys: list[int]) -> Op[int]:
        """Change these jobs, which were found with the query, with the care that its built-in jobs need."""
        if keys and action != "retry" and not query.task:
            unfinished, built_in = applicable(query, "cancel"), []
            for task in (GATHER, RETURN):
                built_in += yield from self.matching_keys(structs.replace(unfinished, task=task))
            keys = in_safe_order(keys, (yield from read_jobs(self.engine, built_in)))
        return (yield from self.change_counted(action, keys, query.states))

    def matching_keys(self, query: Query) -> Op[list[int]]:
        """Return the keys of all the jobs that match, oldest first."""
        if not query.states:
            return []
        yield from self.catch_up()
        # Workers take the oldest jobs, so reading the newest first skips none when jobs leave meanwhile.
        query = structs.replace(query, sort="created", descending=True)
        _, total = yield from self.engine.select(query, 0, 0)
        keys, _ = yield from self.engine.select(query, 0, 2 * total)
        return sorted(set(keys))

    def change_counted(self, action: Action, keys: Sequence[int], states: Sequence[State]) -> Op[int]:
        """Do what `change` does, but also count the jobs that were cancelled or revived along with a parent."""
        changed = yield from self.change(action, keys, states)
        if action == "delete" or not 0 < changed < len(keys):
            return changed
        now = (yield from self.states(keys)).values()
        if action == "cancel":
            return max(changed, sum(state is State.CANCELLED for state in now))
        return max(changed, sum(state not in states for state in now))
