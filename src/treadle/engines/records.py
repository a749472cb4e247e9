"""What goes into and comes out of an engine.

Times and durations are whole microseconds on the store's clock. A job's key is a positive number below 2**52 that is
never used again. Of two jobs, the one that was enqueued later has the higher key, and nothing else can be read from a
key. Bodies, results, progress and profiles are opaque to engines.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal, TypeAlias

from msgspec import Struct

from treadle.model.errors import TreadleError
from treadle.model.jobs import State

MICRO = 1_000_000
MAX_BATCH_JOBS = 1000
MAX_BATCH_BYTES = 2**20
MAX_LOG_BYTES = 256 * 2**10
MAX_ALL_LOGS_BYTES = 32 * 2**20
MAX_EVENT_LOG_BYTES = 8 * 2**20
MAX_CLAIM_BYTES = 16 * 2**20
MAX_CLAIM_LINES = 200  # that one claim looks at, though it never stops in the middle of a queue
MAX_PARENTS = 500
# A running job may keep its worker from reading handovers, as by holding the GIL. So a busy worker's offer soon ends.
BUSY_OFFER_LASTS = 20_000
MAX_OFFERED = 100
MAX_HANDED_BYTES = 2048  # of a job's body. A larger job waits for a claim, which counts its bytes.
MAX_HANDED_HISTORY = 8192  # bytes, with the other details on Redis. A job with more waits for a claim.
MAX_ANNOUNCED_BYTES = 512  # of an encoded result that goes with a wake-up, to every process that listens
# A larger claim shows that jobs come faster than exchanges, and handing those over one by one would cost more.
MAX_CLAIM_BEFORE_OFFER = 1
SUMMARY_BYTES = 300
EXPIRED = 0
GATHER = "treadle.gather"  # The built-in task that joins the results of a workflow's jobs.
RETURN = "treadle.return"  # The built-in task that passes a child's outcome to the job that called it.
TAG_END = "treadle.tag_end"  # The built-in task that waits until no job with a tag is unfinished.
BUILT_IN_TASKS = (GATHER, RETURN, TAG_END)
OUTBOX = "outbox"  # What a wake-up names in place of a line, when the outbox has new jobs.

Action: TypeAlias = Literal["cancel", "retry", "delete"]
Conflict: TypeAlias = Literal["keep", "replace", "error"]
Sort: TypeAlias = Literal["created", "priority"]


def line_of(queue: str, task: str) -> str:
    """A line is one task's jobs in one queue. Names hold no control characters, so a tab is safe."""
    return f"{queue}\t{task}"


def split_line(line: str) -> tuple[str, str]:
    queue, _, task = line.partition("\t")
    return queue, task


def tag_end_name(tag: str, queue: str) -> str:
    """The unique name of the job that ends a tag's wait on one queue. It counts as taken while the tag is busy."""
    return f"{TAG_END}\t{tag}\t{queue}"


class Placement(Struct, frozen=True, omit_defaults=True):
    """Where and when new jobs are to run.

    `expires` counts from when they are due. `after` holds the jobs to wait for: each a key,
    or -n for the nth job of the same insert. A `tolerant` job waits only for those to end, however they end.
    `caller` is the running job whose child this is. Engines ignore `inherits_tags`.
    """

    line: str
    priority: int = 0
    delay: int = 0
    at: int | None = None
    alias: str | None = None
    on_conflict: Conflict = "keep"
    lane: str | None = None
    unique: str | None = None
    debounce: int = 0
    max_wait: int | None = None
    expires: int | None = None
    after: tuple[int, ...] = ()
    tolerant: bool = False
    unique_for: int = 0
    caller: int | None = None
    tags: tuple[str, ...] = ()  # in order of name
    inherits_tags: bool = True

    @property
    def plain(self) -> bool:
        return not (
            self.delay
            or self.at
            or self.expires is not None
            or self.alias
            or self.lane
            or self.unique
            or self.after
            or self.tags
            or self.caller
        )

    @property
    def work(self) -> int:
        """How many jobs it counts as towards MAX_BATCH_JOBS. A parent or a further tag is as much work as a job."""
        return (len(self.tags) or 1) + len(self.after)

    @property
    def goes_alone(self) -> bool:
        """Whether it can be refused, which would stop a shared write, or is too much work to add to one."""
        return self.on_conflict == "error" or bool(self.after)

    @property
    def single(self) -> bool:
        """Whether it is about one job in particular, so that its group holds just one."""
        return self.alias is not None or self.unique is not None


class SaveStep(Struct, tag="step"):
    """Saves a value with a job, and wakes the job if it `awaits` that step.

    It holds only while `session` has the job, or with no session while the job exists and has not completed. With
    `once`, the job must also be unfinished and have no step of that name. A step with no session goes to `send_step`.
    """

    session: str | None
    key: int
    name: str
    value: bytes
    once: bool = False


class SwapSchedule(Struct, tag="schedule"):
    """Replaces a schedule's text, or with None removes it. It holds only while the text is `expected`."""

    name: str
    expected: str | None
    text: str | None
    due: int = 0


class Fence(Struct, frozen=True, tag="fence"):
    """Lets each numbered batch of a source in once, and none after a later one.

    An insert that it keeps out is no error. Its jobs are not `new`, and if it repeats the last batch that passed, it
    gives that batch's keys.
    """

    source: str
    number: int


Condition: TypeAlias = SaveStep | SwapSchedule | Fence


class ConditionFailed(TreadleError):
    """An insert's condition did not hold, so nothing was written."""


class MissingParent(TreadleError):
    """A job in an insert's `after` does not exist, so nothing was written."""

    def __init__(self, key: int) -> None:
        super().__init__(key)
        self.key = key


class StoredSchedule(Struct, array_like=True):
    """`last_job` is the last job of the last swap that came with any."""

    name: str
    text: str
    due: int
    last_job: int | None


class NewOutput(Struct):
    """A block of `count` chunks to add to the output of a job that `session` holds.

    `offset` is how many bytes of output the job has before the block. If it has more, the block is there already.
    """

    session: str
    key: int
    offset: int
    count: int
    data: bytes


class OutputBlock(Struct, array_like=True, gc=False):
    """Chunks of a job's output that were stored together. `position` counts the job's chunks up to the last of them."""

    position: int
    data: bytes


class NewJobs(Struct):
    """Jobs to store in one write, as parallel lists."""

    placements: list[Placement] = []
    bodies: list[bytes] = []

    @property
    def plain(self) -> bool:
        """Whether there are jobs, and none of them has an option but its queue and priority."""
        placements = self.placements
        if placements and placements.count(placements[0]) == len(placements):
            return placements[0].plain
        return bool(placements) and all(placement.plain for placement in placements)


class Inserted(Struct, gc=False):
    """The key of each job of an insert, and whether the job is `new`, or an existing one that stands for it."""

    keys: Sequence[int]
    new: Sequence[bool]


class Details(Struct, gc=False):
    """What only some jobs have.

    `cause` says why the engine ended a job: it is the key of a parent or the caller, or else EXPIRED. `awaits` is
    that of the job's last `Settlement`.
    """

    alias: str | None = None
    due: int | None = None
    history: str = ""
    progress: str | None = None
    finished: int | None = None
    lane: str | None = None
    unique: str | None = None
    expires: int | None = None
    after: list[int] | None = None
    cause: int | None = None
    created: int | None = None  # Only engines and export files use this; see `keys.created_at`.
    tolerant: bool | None = None
    unique_for: int | None = None
    caller: int | None = None
    tags: list[str] | None = None
    awaits: list[str] | None = None
    output_bytes: int | None = None

    @property
    def above(self) -> list[int]:
        """The jobs whose cancel or retry reaches this one: those that it waits for, and its caller."""
        return [*(self.after or ()), *([self.caller] if self.caller else ())]


class Detail(IntEnum):
    """How much of a job to read."""

    SUMMARY = 0  # No body, and a result may stop after SUMMARY_BYTES. So the cost does not grow with the job's size.
    RESULT = 1  # No body, and the whole result.
    FULL = 2


class Record(Struct):
    """All that is stored about a job. `session` and `claimed` are set while it is processing.

    `size` counts the bytes of its body, result and output, whether or not they were read.
    """

    key: int
    line: str
    state: State
    priority: int
    created: int
    details: Details
    body: bytes
    result: bytes | None
    session: str | None
    claimed: int | None
    size: int = 0

    @property
    def is_return_job(self) -> bool:
        return split_line(self.line)[1] == RETURN

    @property
    def is_tolerant_gather(self) -> bool:
        return bool(self.details.tolerant) and not self.is_return_job


class Query(Struct, frozen=True):
    """Ties in priority come in running order when descending, and in the reverse of it when ascending."""

    states: tuple[State, ...] = tuple(State)
    queue: str | None = None
    task: str | None = None
    sort: Sort = "created"
    descending: bool = True
    tag: str | None = None


class Tally(Struct, array_like=True, gc=False):
    line: str
    state: State
    jobs: int


def add_up(counts: Iterable[tuple[str, State, int]]) -> list[Tally]:
    """An engine may keep one state's jobs in several places."""
    totals: Counter[tuple[str, State]] = Counter()
    for line, state, jobs in counts:
        totals[line, state] += jobs
    return [Tally(line, state, jobs) for (line, state), jobs in totals.items()]


class Session(Struct, array_like=True):
    """One worker process, as the store knows it."""

    name: str
    lease_left: int
    expires: int
    holds: int
    profile: str

    @property
    def live(self) -> bool:
        return self.lease_left >= 0


class Completions(Struct, gc=False):
    """Jobs of one line that succeeded. `body_bytes` is the size of their bodies together."""

    keys: list[int] = []
    results: list[bytes] = []
    body_bytes: int = 0


class Settlement(Struct, omit_defaults=True, gc=False):
    """Any other end of a claim. With no `history`, the stored one stays.

    A scheduled job falls due before the end of its `delay` as soon as it has any of the steps that it `awaits`.

    If the job never began, `unused_starts` has each rate that its claim was counted against, as the quota's name and
    period. The engine forgets those starts. Such a job also has `history_at_claim`. If a cancel has taken the job from
    this session, and added an interrupted attempt just after that history, the engine removes the attempt.

    A failed job has a `failure`, by which `Failures` groups it.
    """

    key: int
    state: State
    delay: int = 0
    history: str | None = None
    unused_starts: list[tuple[str, int]] | None = None
    history_at_claim: str | None = None
    awaits: list[str] | None = None
    failure: str | None = None


class Report(Struct):
    """What a worker has to tell. Each part counts only if the session still holds that job."""

    completed: dict[str, Completions] = {}
    settled: list[Settlement] = []
    progress: dict[int, str] = {}


class Quota(Struct, frozen=True, omit_defaults=True):
    """At most `running` jobs at once, and `rate` starts in any `period`, among all that share its name."""

    name: str
    running: int | None = None
    rate: int | None = None
    period: int | None = None
    ordered: bool = False


class Gate(Struct, frozen=True, omit_defaults=True):
    """How a task's jobs may be claimed.

    With `no_prefetch`, a job is claimed only if it can start at once. A `batch` is claimed whole, once it has that
    many jobs or its oldest job is `every` old. A job keeps its quotas until its session reports it or ends.

    `lanes` has a quota for each lane that does not follow `lane_limit`. Both have the same name.
    """

    no_prefetch: bool = False
    limit: Quota | None = None
    lane_limit: Quota | None = None
    batch: int | None = None
    every: int = 0
    lanes: dict[str, Quota] = {}


class Demand(Struct, omit_defaults=True):
    """What a worker asks for: up to `jobs`, queue by queue, starting with the one after `after_queue`.

    The first `slots` of them can start at once, and only those may be jobs that can expire. With an `until_queue`,
    the claim ends after that queue, and not after a whole round.
    """

    jobs: int
    slots: int
    tasks: list[str]
    gates: dict[str, Gate] = {}
    queues: list[str] | None = None
    after_queue: str = ""
    until_queue: str | None = None


class Exchange(Struct, omit_defaults=True):
    """A worker's request to renew its lease and to claim jobs. `number` goes up with each request of a session.

    `holding` brings the two sides in sync: the engine releases the session's other jobs, and names those of `holding`
    that are no longer the session's. It is sent, with `profile`, at first, after an error, and after a `stale` reply.

    With `offer_for`, the worker offers the slots that the claim leaves free, for at most that long. An engine may then
    send it a `Handover`. The next exchange to arrive ends the offer before it does anything else. The jobs that it
    lists as `accepted` stay the session's, if they were `accepted_under` that very offer, and the others go back to
    their places. So a report that is sent again cannot be taken for the outcome of a later handover of its job.
    """

    session: str
    number: int
    lease: int
    demand: Demand
    holding: list[int] | None = None
    profile: str | None = None
    offer_for: int = 0
    accepted: list[int] = []
    accepted_under: int = 0


class Retention(Struct, omit_defaults=True):
    """Bounds on the completed and cancelled jobs that are kept. Those that finished after `keep_after` always stay."""

    age: int
    jobs: int
    bytes: int
    keep_after: int | None = None


class Claims(Struct):
    """Claimed jobs in running order, as parallel lists. `details` has only those jobs that have any."""

    keys: list[int] = []
    lines: list[str] = []
    bodies: list[bytes] = []
    created: list[int] = []
    details: dict[int, Details] = {}

    def add_tags(self, tags: dict[int, tuple[str, ...]]) -> None:
        """Put each key's tags in `details`. Jobs with nothing but the same tags share theirs."""
        shared = {own: Details(tags=sorted(own)) for own in set(tags.values())}
        for key, details in self.details.items():
            if key in tags:
                details.tags = shared[tags[key]].tags
        self.details = {key: shared[own] for key, own in tags.items()} | self.details


class Handover(Struct, gc=False):
    """A job that its enqueue or a signal has claimed for a session, at the store's time `sent`.

    `offer` is the number of the exchange that allowed it.
    """

    session: str
    offer: int
    sent: int
    claims: Claims


class Reply(Struct):
    """`more` asks for another exchange at once. `throttled`: jobs are ready, and wait only for `next_due`.

    `cut` says that the claim left jobs behind because of their size or expiry. If the claim had too many queues to
    look at, `stopped_after` names the last one that it reached.

    `awaited` says whether anything has waited for a reported job. "maybe" means that a caller has lately waited for
    some job of the namespace.
    """

    now: int
    stale: bool = False
    more: bool = False
    throttled: bool = False
    next_due: int | None = None
    next_tick: int | None = None
    revoked: list[int] = []
    expired: list[str] = []
    claims: Claims | None = None
    has_listeners: bool = False  # whether anybody listens to events
    cut: bool = False
    stopped_after: str | None = None
    awaited: Literal["yes", "maybe", "no", "unknown"] = "unknown"
