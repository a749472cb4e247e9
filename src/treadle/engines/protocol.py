"""What a store must do for jobs. Each operation is small and atomic; policy lives above."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from treadle.engines.failures import Failures
from treadle.engines.keyspace import Keyspace, Space
from treadle.engines.lanes import Lanes
from treadle.engines.ops import Op
from treadle.engines.pipes import Pipes
from treadle.engines.primitives import Counters, Locks, Logs, Maps
from treadle.engines.priority_queues import PriorityQueues
from treadle.engines.records import (
    Action,
    Condition,
    Detail,
    Exchange,
    Inserted,
    NewJobs,
    NewOutput,
    OutputBlock,
    Placement,
    Query,
    Record,
    Reply,
    Report,
    Retention,
    SaveStep,
    Session,
    StoredSchedule,
    Tally,
)
from treadle.engines.wakeups import Wakeups
from treadle.model.jobs import State


class JobStore(Protocol):
    """The jobs of one namespace. docs/concepts/engines.md gives their states, and the duties of every call."""

    def insert(self, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
        """Store all of the jobs, along with `condition`, or none.

        Raises DuplicateJob, ConditionFailed or MissingParent.
        """

    def insert_one(self, placement: Placement, body: bytes) -> Op[int]:
        """Store one `plain` job as quickly as possible, and give its key."""

    def find(self, alias: str, otherwise: int | None) -> Op[int | None]:
        """The key of the job with this custom id, or else `otherwise` if a job has that key."""

    def find_all(self, aliases: Sequence[str]) -> Op[list[int | None]]:
        """The key of the job with each of up to MAX_BATCH_JOBS custom ids, or None where there is no such job."""

    def read(
        self, keys: Sequence[int], detail: Detail, *, watch: bool = False
    ) -> Op[tuple[int, list[Record]]]:
        """Read jobs in the order of `keys`, stopping after the one that takes it to MAX_BATCH_BYTES.

        Returns how many keys it has dealt with, and those of their jobs that exist. With `watch`, `wakeups` will tell
        when the unfinished ones end.
        """

    def ended(self, keys: Sequence[int]) -> Op[list[int]]:
        """Those of up to MAX_BATCH_JOBS jobs that have finished or are gone. It costs far less than reading them."""

    def dependants(self, key: int, limit: int) -> Op[list[int]]:
        """The oldest jobs that were enqueued after this one, or are its children. Some may have been deleted."""

    def unmet(self, key: int) -> Op[list[int]]:
        """Those of the jobs that this one was enqueued after which never completed. Some may have been deleted."""

    def steps(self, key: int, name: str | None = None) -> Op[dict[str, bytes | None]]:
        """The steps that were saved with a job, which are dropped when it completes.

        With a `name`, it reads that step alone. Otherwise it names every step, and gives None in place of any value
        that it leaves out to keep within MAX_BATCH_BYTES.
        """

    def save_step(self, step: SaveStep) -> Op[None]:
        """Save a running job's own step, or raise ConditionFailed.

        It works on a full store, since the job has to finish before it can free any room.
        """

    def send_step(self, step: SaveStep) -> Op[None]:
        """Save a step that has no session, such as a signal, or raise ConditionFailed. A full store refuses it."""

    def add_output(self, output: NewOutput) -> Op[None]:
        """Raises ConditionFailed unless the session holds the job. It works on a full store, as `save_step` does."""

    def output(self, key: int, after: int) -> Op[list[OutputBlock]]:
        """The first blocks of a job's output whose position is above `after`, as many as make one piece."""

    def schedules(
        self, name: str | None, due_only: bool, offset: int, limit: int
    ) -> Op[tuple[int, list[StoredSchedule]]]:
        """The time, and the schedule of that name, or else a page of them in the order that they are due."""

    def select(self, query: Query, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        """Keys of matching jobs, and how many match in all."""

    def tallies(self) -> Op[tuple[list[Tally], list[str]]]:
        """The number of jobs in each line and state that has any, and the paused queues."""

    def count_tagged(self, tag: str) -> Op[dict[State, int]]:
        """The number of jobs with this tag in each state, at one moment. States that have none may be left out."""

    def change(
        self, action: Action, keys: Sequence[int], states: Sequence[State], note: str
    ) -> Op[tuple[int, int]]:
        """Act on those jobs that are in one of `states`, stopping after the one that takes it to MAX_BATCH_BYTES.

        Returns how many keys it has dealt with, and how many jobs it has changed. A retry adds `note` to the history,
        and passes over a job that waits for one that is failed, cancelled or gone. Cancelling a running job adds an
        interrupted attempt to its history. It works on a full store.
        """

    def pause(self, queue: str, paused: bool) -> Op[None]:
        """Stop or resume claims from a queue."""

    def exchange(self, request: Exchange, report: Report) -> Op[Reply]:
        """Report finished jobs, renew the worker's lease and claim new jobs, in one atomic call.

        Before it claims, it fires a bounded number of timers, and tells some dependants how their parents ended.
        """

    def prune(self, retention: Retention) -> Op[bool]:
        """Delete a bounded piece of the oldest finished jobs that are past retention. True if more are past it.

        A completed job stays for as long as a dependant may need its result. Kept unique names that have expired are
        deleted too.
        """

    def sessions(self) -> Op[list[Session]]:
        """Every session that has not been released, whether or not its lease has run out."""

    def renew(self, sessions: Sequence[str], lease: int) -> Op[None]:
        """Extend the leases of those sessions that still exist."""

    def release(self, session: str, note: str, *, if_expired: bool) -> Op[bool]:
        """Make some of a session's jobs pending, adding `note` to their histories. True once it is gone."""


class Engine(JobStore, Protocol):
    """A store: its jobs, the shared state beside them, and its upkeep."""

    address: str
    """Where the store is, fit to show: it holds no password."""

    shared: bool
    """Whether other processes can reach the store."""

    file: Path | None
    """The file on this machine that holds the store, if it is one."""

    wakeups: Wakeups
    keyspaces: dict[Space, Keyspace]
    priority_queues: PriorityQueues
    pipes: Pipes
    logs: Logs
    counters: Counters
    maps: Maps
    locks: Locks
    lanes: Lanes
    failures: Failures

    enqueue_now: Callable[[Placement, bytes], int | None] | None = None
    """Stores one job without waiting for anything, if the engine can. It gives the key, or None if it declines."""

    def release_space(self) -> Op[bool]:
        """Give a bounded piece of the room that deletes have freed back to the system. True if there is more.

        An engine whose store does that by itself need not write this.
        """
        yield from ()
        return False

    def advance_clock(self, by: int) -> Op[None]:
        """Move this namespace's time on, for tests. Leases move with it."""

    def close(self) -> None:
        """Close connections. A later call opens them again."""
