"""What goes into and comes out of an engine.

Times and durations are whole microseconds on the store's clock. A job's key is the time when it was
stored, moved on just enough to be unique, so keys give arrival order and are never reused. Bodies,
results, histories, progress and profiles are opaque to engines.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from treadle.model.jobs import State

MICRO = 1_000_000
MAX_BATCH_JOBS = 1000
MAX_BATCH_BYTES = 2**20
MAX_CLAIM_BYTES = 16 * 2**20

Action: TypeAlias = Literal["cancel", "retry", "delete"]
Conflict: TypeAlias = Literal["keep", "replace", "error"]
Sort: TypeAlias = Literal["created", "priority"]


def line_of(queue: str, task: str) -> str:
    """A line is one task's jobs in one queue. Names hold no control characters, so a tab is safe."""
    return f"{queue}\t{task}"


def split_line(line: str) -> tuple[str, str]:
    queue, _, task = line.partition("\t")
    return queue, task


class Placement(Struct, frozen=True, omit_defaults=True):
    """Where and when new jobs are to run."""

    line: str
    priority: int = 0
    delay: int = 0
    at: int | None = None
    alias: str | None = None
    on_conflict: Conflict = "keep"

    @property
    def plain(self) -> bool:
        return not (self.delay or self.alias) and self.at is None

    @property
    def refusable(self) -> bool:
        return self.on_conflict == "error"

    @property
    def single(self) -> bool:
        """Whether it is about one job in particular, so that its group holds just one."""
        return self.alias is not None


class Group(Struct, gc=False):
    placement: Placement
    bodies: list[bytes]


class Fence(Struct, array_like=True):
    """Makes an insert take effect once, whoever repeats it: each source's numbers must rise."""

    source: str
    number: int


class Inserted(Struct, array_like=True, gc=False):
    """A group's jobs have the keys from `key` on."""

    key: int
    created: bool


class Details(Struct, gc=False):
    """What only some jobs have."""

    alias: str | None = None
    due: int | None = None
    history: str = ""
    progress: str | None = None
    finished: int | None = None


class Record(Struct):
    """All that is stored about a job. `session` and `claimed` are set while it is processing."""

    key: int
    line: str
    state: State
    priority: int
    details: Details
    body: bytes
    result: bytes | None
    session: str | None
    claimed: int | None


class Query(Struct, frozen=True):
    """Ties in priority come in running order when descending, and in the reverse of it when ascending."""

    states: tuple[State, ...] = tuple(State)
    queue: str | None = None
    task: str | None = None
    sort: Sort = "created"
    descending: bool = True


class Tally(Struct, array_like=True, gc=False):
    line: str
    state: State
    jobs: int


class Session(Struct, array_like=True):
    """One worker process, as the store knows it."""

    name: str
    lease_left: int
    expires: int
    holds: int
    profile: str


class Completions(Struct, gc=False):
    """Jobs of one line that succeeded. `body_bytes` is the size of their bodies together."""

    keys: list[int]
    results: list[bytes]
    body_bytes: int = 0


class Settlement(Struct, omit_defaults=True, gc=False):
    """Any other end of a claim. With no `history`, the stored one stays."""

    key: int
    state: State
    delay: int = 0
    history: str | None = None


class Report(Struct):
    """What a worker has to tell. Each part counts only if the session still holds that job."""

    completed: dict[str, Completions] = {}
    settled: list[Settlement] = []
    progress: dict[int, str] = {}


class Demand(Struct, omit_defaults=True):
    """What a worker asks for: up to `jobs`, queue by queue, starting with the one after `after_queue`.

    Jobs of `unhurried` tasks are taken only among the first `slots`, which can start at once.
    """

    jobs: int
    slots: int
    tasks: list[str]
    unhurried: list[str] = []
    queues: list[str] | None = None
    after_queue: str = ""


class Exchange(Struct, omit_defaults=True):
    """One turn of a worker: renew its lease, settle what it finished, and claim more.

    `holding` brings the two sides back in step: the engine releases the session's other jobs, and names
    those of `holding` that are no longer the session's. It is sent, with `profile`, at first, after an
    error, and after a reply that is `stale`.
    """

    session: str
    number: int
    lease: int
    demand: Demand
    keep_age: int
    keep_jobs: int
    keep_bytes: int
    holding: list[int] | None = None
    profile: str | None = None


class Claims(Struct):
    """Claimed jobs in running order, as parallel lists."""

    keys: list[int] = []
    lines: list[str] = []
    bodies: list[bytes] = []
    details: dict[int, Details] = {}


class Reply(Struct):
    """`more` asks for another exchange soon: there may be more to claim or to tidy."""

    now: int
    stale: bool = False
    more: bool = False
    next_due: int | None = None
    revoked: list[int] = []
    expired: list[str] = []
    claims: Claims | None = None
