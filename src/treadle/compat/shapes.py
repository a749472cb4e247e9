"""Describes jobs and statistics as decentral-service does: as plain dicts, with times in epoch seconds."""

from datetime import datetime
from enum import StrEnum
from typing import Any, NotRequired, TypedDict

from treadle.model.jobs import UNSTARTED, JobInfo, State


class TaskStatus(StrEnum):
    """The status of a Service's task. A job that is scheduled or waits for another job counts as `pending`."""

    CANCELLED = "cancelled"
    COMPLETED = "completed"
    FAILED = "failed"
    PENDING = "pending"
    PROCESSING = "processing"

    @classmethod
    def of(cls, state: State) -> "TaskStatus":
        """Return the status of a job that is in this state."""
        return cls.PENDING if state in UNSTARTED else cls(state)

    @property
    def states(self) -> tuple[State, ...]:
        """The states of the jobs that have this status. It is internal."""
        return UNSTARTED if self is TaskStatus.PENDING else (State(self),)


class _Summary(TypedDict):
    id: str
    type: str
    status: str
    priority: int
    created_at: float
    started_at: float | None
    completed_at: float | None
    retry_count: int


class Status(_Summary):
    error: str | None
    result: Any


class Detail(Status):
    data: Any
    execution_time: float | None
    max_retries: int | None
    worker_id: str | None


class SearchRow(_Summary):
    execution_time: float | None


class ListRow(SearchRow):
    worker_id: str | None


class _Paged(TypedDict):
    total_count: int
    limit: int
    offset: int
    has_more: bool


class Search(_Paged):
    tasks: list[SearchRow]


class Listing(_Paged):
    tasks: list[ListRow]
    sort_by: str
    sort_order: str


class IdStatus(TypedDict):
    exists: bool
    available: bool
    status: NotRequired[str]
    created_at: NotRequired[float]


class QueueStats(TypedDict):
    queue_size: int
    total_tasks: int
    pending_tasks: int
    processing_tasks: int
    completed_tasks: int
    failed_tasks: int
    cancelled_tasks: int
    total_enqueued: int
    total_processed: int
    total_failed: int
    total_cancelled: int


class WorkerStats(TypedDict):
    worker_id: int
    running: bool
    current_task: str | None
    tasks_processed: int
    tasks_failed: int
    uptime: float
    tasks_per_second: float


class PoolStats(TypedDict):
    running: bool
    max_workers: int
    active_workers: int
    total_tasks_processed: int
    total_tasks_failed: int
    success_rate: float
    workers: list[WorkerStats]


class ServiceStats(TypedDict):
    running: bool
    workers: PoolStats
    queue_size: int
    storage_size: int
    uptime: float


def _epoch(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _data_of(job: JobInfo) -> Any:
    """Return a job's one argument. A job that was enqueued through the app may have others, and gives them all."""
    return job.args[0] if len(job.args) == 1 and not job.kwargs else {"args": job.args, "kwargs": job.kwargs}


def _summary(job: JobInfo) -> _Summary:
    return {
        "id": job.id,
        "type": job.task,
        "status": TaskStatus.of(job.state).value,
        "priority": job.priority,
        "created_at": job.created_at.timestamp(),
        "started_at": _epoch(job.started_at),
        "completed_at": _epoch(job.finished_at),
        "retry_count": max(0, job.failures - (job.state is State.FAILED)),
    }


def _execution_time(job: JobInfo) -> float | None:
    return (job.finished_at - job.started_at).total_seconds() if job.started_at and job.finished_at else None


def status(job: JobInfo) -> Status:
    """Describe a job's status. Its `error` is the exception's message, without the name of the exception's class."""
    text = (job.error or "").partition(": ")[2] if job.traceback else None
    return {**_summary(job), "error": text or job.error, "result": job.result}


def detail(job: JobInfo, max_retries: int | None) -> Detail:
    return {
        **status(job),
        "data": _data_of(job),
        "execution_time": _execution_time(job),
        "max_retries": max_retries,
        "worker_id": job.worker,
    }


def search_row(job: JobInfo) -> SearchRow:
    return {**_summary(job), "execution_time": _execution_time(job)}


def list_row(job: JobInfo) -> ListRow:
    return {**search_row(job), "worker_id": job.worker}


def paged(total: int, limit: int, offset: int) -> _Paged:
    return {"total_count": total, "limit": limit, "offset": offset, "has_more": offset + limit < total}


def worker_stats(
    number: int, running: bool, current_task: str | None, processed: int, failed: int, uptime: float
) -> WorkerStats:
    return {
        "worker_id": number,
        "running": running,
        "current_task": current_task,
        "tasks_processed": processed,
        "tasks_failed": failed,
        "uptime": uptime,
        "tasks_per_second": processed / uptime if uptime else 0.0,
    }


def pool_stats(size: int, active: int, processed: int, failed: int, workers: list[WorkerStats]) -> PoolStats:
    return {
        "running": active > 0,
        "max_workers": size,
        "active_workers": active,
        "total_tasks_processed": processed,
        "total_tasks_failed": failed,
        "success_rate": processed / (processed + failed) if processed else 0.0,
        "workers": workers,
    }
