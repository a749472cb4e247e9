"""What users see of running workers: their state, their logs and their events."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from treadle.model.jobs import Progress, TextEnum

GroupMode: TypeAlias = Literal["balanced", "failover"]


class WorkerGroup(Struct, frozen=True):
    """A named set of defaults for starting workers.

    In a `balanced` group, every worker runs jobs. In a `failover` group, one process runs jobs and the others stand
    by.
    """

    name: str
    mode: GroupMode
    queues: list[str] | None
    concurrency: int
    processes: int


class WorkerStatus(TextEnum):
    """What a worker is doing.

    A `starting` worker has no process that is ready yet. An `unhealthy` one cannot start a process, or its last restart
    failed. A `dead` one stopped reporting without saying that it was stopping.
    """

    STARTING = "starting"
    RUNNING = "running"
    STANDBY = "standby"
    UNHEALTHY = "unhealthy"
    STOPPING = "stopping"
    STOPPED = "stopped"
    DEAD = "dead"

    @property
    def live(self) -> bool:
        """Whether the worker is still there, that is, neither stopped nor dead."""
        return self not in (WorkerStatus.STOPPED, WorkerStatus.DEAD)


class StartFailure(Struct, frozen=True):
    """Why a worker's process did not become ready. It has a traceback if the app's code raised."""

    error: str
    traceback: str | None = None


class RunningJob(Struct, frozen=True):
    """A job that a worker was running at its last report. `seconds` is how long the job had then run."""

    id: str
    task: str
    queue: str
    started_at: datetime
    seconds: float
    progress: Progress | None
    is_stream: bool = False


class ProcessInfo(Struct, frozen=True):
    """One process that runs jobs. Its `id` is the `worker` of its jobs, log lines and events.

    `busy` counts its running jobs except `streams`, which take no slot. `jobs` lists the hundred of both kinds that
    have run longest. `failed` counts final failures.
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
    streams: int = 0


class Sample(Struct, frozen=True):
    """A worker's throughput: the jobs that it completed per second, between its report at `time` and the one before."""

    time: datetime
    rate: float


class WorkerInfo(Struct, frozen=True, kw_only=True):
    """A worker at its last report: one `treadle worker` with its processes, or one `app.worker()`.

    `memory` is the resident bytes of all its processes together, while `concurrency` applies to each process.
    Only a `supervised` worker can be restarted, or given more processes. `error` and `traceback` say why it is
    unhealthy, and `restarting` is true while it waits for new processes to become ready.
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
    restarting: bool = False
    error: str | None = None
    traceback: str | None = None

    @property
    def rate(self) -> float:
        """The jobs that the worker completed each second, as of its last report. It is 0 unless the worker is live."""
        return self.history[-1].rate if self.history and self.status.live else 0.0

    @property
    def busy(self) -> int:
        """The number of jobs that are running in all of the worker's processes."""
        return sum(process.busy for process in self.processes)

    @property
    def jobs(self) -> list[RunningJob]:
        """The jobs that are running, up to the hundred longest running in each process."""
        return [job for process in self.processes for job in process.jobs]

    @property
    def stopped_at(self) -> datetime | None:
        """When a stopped or dead worker last reported, or None if the worker is live."""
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


class EventKind(TextEnum):
    """What an event reports.

    `retrying` is any end of an attempt after which the job will run again. `missed` marks a gap in the events.
    """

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


class Event(Struct, frozen=True):
    """Something that happened to a job or a worker. Fields that do not apply to its `kind` are None."""

    kind: EventKind
    time: datetime
    job_id: str | None = None
    task: str | None = None
    queue: str | None = None
    worker: str | None = None
    attempt: int | None = None
    error: str | None = None
    progress: Progress | None = None
