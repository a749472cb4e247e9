"""Background jobs and shared state for Python."""

from treadle.app import App
from treadle.client.job import Job
from treadle.client.queues import Queue
from treadle.ingest.download import adownload, download
from treadle.model.errors import (
    ChecksumMismatch,
    DownloadFailed,
    DuplicateJob,
    InvalidArguments,
    InvalidMessage,
    InvalidOption,
    JobCancelled,
    JobCrashed,
    JobFailed,
    JobNotFound,
    JobTimedOut,
    NoCurrentJob,
    OutcomeUnknown,
    QueueFull,
    ResultTimeout,
    StoreError,
    StoreFull,
    StoreUnavailable,
    TreadleError,
    UnreadableValue,
    UnstorableValue,
    WrongStatus,
    WrongType,
)
from treadle.model.jobs import Attempt, JobInfo, Outcome, Page, Progress, QueueInfo, State
from treadle.policy.backoff import constant, exponential, linear
from treadle.policy.retention import Keep
from treadle.policy.retries import Fail, Retry
from treadle.structures.pipe import Pipe
from treadle.structures.priority_queue import PriorityQueue
from treadle.structures.store import KeyPage, Store
from treadle.tasks.calls import Call
from treadle.tasks.context import CurrentJob, current_job
from treadle.tasks.task import AsyncTask, Enqueuer, Task

__all__ = [
    "App",
    "AsyncTask",
    "Attempt",
    "Call",
    "ChecksumMismatch",
    "CurrentJob",
    "DownloadFailed",
    "DuplicateJob",
    "Enqueuer",
    "Fail",
    "InvalidArguments",
    "InvalidMessage",
    "InvalidOption",
    "Job",
    "JobCancelled",
    "JobCrashed",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobTimedOut",
    "Keep",
    "KeyPage",
    "NoCurrentJob",
    "Outcome",
    "OutcomeUnknown",
    "Page",
    "Pipe",
    "PriorityQueue",
    "Progress",
    "Queue",
    "QueueFull",
    "QueueInfo",
    "ResultTimeout",
    "Retry",
    "State",
    "Store",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "Task",
    "TreadleError",
    "UnreadableValue",
    "UnstorableValue",
    "WrongStatus",
    "WrongType",
    "adownload",
    "constant",
    "current_job",
    "download",
    "exponential",
    "linear",
]
