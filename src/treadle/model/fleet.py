"""What users see of running workers: their state, their logs and their events."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct

from treadle.model.jobs import Progress

GroupMode: TypeAlias = Literal["balanced", "failover"]


class WorkerGroup(Struct, frozen=True):
    """A named way to start workers. In a `balanced` group all of them work; in a `failover` group, one process."""

    name: str
    mode: GroupMode
    queues: list[str] | None
    concurrency: int
    processes: int


class WorkerStatus(StrEnum):
    """A `dead` worker stopped reporting without saying that it was stopping."""

    RUNNING = "running"
    STANDBY = "standby"
    STOPPING = "stopping"
    STOPPED = "stopped"
    DEAD = "dead"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def live(self) -> bool:
        return self not in (WorkerStatus.STOPPED, WorkerStatus.DEAD)


class RunningJob(Struct, frozen=True):
    id: str
    task: str
    queue: str
    started_at: datetime
    seconds: float
    progress: Progress | None


class ProcessInfo(Struct, frozen=True):
    """One process that runs jobs. Its `id` is the `worker` of its jobs, log lines and events.

    `jobs` has the hundred longest running of its `busy` ones. `failed` counts jobs that failed for good.
    """

    id: str
    pid: int
    uptime: float
    concurrency: int
    standby: bool
    busy: int
    jobs: list[RunningJob]
    completed: int
    failed: int
    problems: list[str]


class Sample(Struct, frozen=True):
    """Completed jobs a second, between the report before and the one at `time`."""

    time: datetime
    rate: float


class WorkerInfo(Struct, frozen=True, kw_only=True):
    """A worker at its last report: one `treadle worker` with its processes, or one `app.worker()`.

    `memory` is the resident bytes of all of its processes, and `concurrency` is that of each.
    Only a `supervised` worker can be restarted, or given more processes.
    """

    id: str
    name: str
    status: WorkerStatus
    registered: bool
    supervised: bool
    group: str | None
    mode: GroupMode | None
    host: str
    pid: int
    memory: int
    uptime: float
    started_at: datetime
    reported_at: datetime
    queues: list[str] | None
    concurrency: int
    completed: int
    failed: int
    history: list[Sample]
    processes: list[ProcessInfo]

    @property
    def rate(self) -> float:
        return self.history[-1].rate if self.history and self.status.live else 0.0

    @property
    def busy(self) -> int:
        return sum(process.busy for process in self.processes)

    @property
    def jobs(self) -> list[RunningJob]:
        return [job for process in self.processes for job in process.jobs]

    @property
    def stopped_at(self) -> datetime | None:
        return None if self.status.live else self.reported_at


class LogLine(Struct, frozen=True):
    """One `logging` record. Outside a job, `job_id`, `task` and `attempt` are None."""

    time: datetime
    level: str
    logger: str
    message: str
    traceback: str | None
    worker: str
    job_id: str | None
    task: str | None
    attempt: int | None

    def __str__(self) -> str:
        text = f"{self.time.astimezone():%Y-%m-%d %H:%M:%S} {self.level} {self.logger}: {self.message}"
        return f"{text}\n{self.traceback}" if self.traceback else text


class EventKind(StrEnum):
    """`retrying` is any end of an attempt after which the job will run again. `missed` marks a gap."""

    ENQUEUED = "enqueued"
    STARTED = "started"
    PROGRESS = "progress"
    RETRYING = "retrying"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WORKER_UP = "worker_up"
    WORKER_DOWN = "worker_down"
    MISSED = "missed"

    def __repr__(self) -> str:
        return repr(self.value)


class Event(Struct, frozen=True):
    """Fields that do not apply to its kind are None."""

    kind: EventKind
    time: datetime
    job_id: str | None = None
    task: str | None = None
    queue: str | None = None
    worker: str | None = None
    attempt: int | None = None
    error: str | None = None
    progress: Progress | None = None
