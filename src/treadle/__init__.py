"""Background jobs and shared state for Python."""

from typing import TYPE_CHECKING

from treadle.app import App
from treadle.client.completion import aas_completed, as_completed
from treadle.client.events import Events
from treadle.client.failures import FailureGroup
from treadle.client.job import Job
from treadle.client.lanes import Lane
from treadle.client.output import Output
from treadle.client.queues import Queue
from treadle.client.task_limits import Override
from treadle.ingest.download import adownload, download
from treadle.ingest.streams.items import Checkpoint, Malformed, NamedCall
from treadle.ingest.streams.stream import Stream, StreamInfo
from treadle.model.errors import (
    CannotListen,
    ChecksumMismatch,
    DownloadFailed,
    DuplicateJob,
    FailureGroupNotFound,
    InvalidArguments,
    InvalidMessage,
    InvalidOption,
    JobCancelled,
    JobCrashed,
    JobFailed,
    JobNotFound,
    JobNotRunning,
    JobRefused,
    JobTimedOut,
    LoopBlocked,
    MoveFailed,
    NoCurrentJob,
    OutcomeUnknown,
    QueueFull,
    RequestRefused,
    RestartFailed,
    ResultTimeout,
    ScheduleNotFound,
    StoreError,
    StoreFull,
    StoreUnavailable,
    StreamNotFound,
    TreadleError,
    UnknownTask,
    UnreadableValue,
    UnstorableValue,
    WaitTimeout,
    WorkerNotFound,
    WorkerUnresponsive,
    WrongStatus,
    WrongType,
)
from treadle.model.fleet import Event, EventKind, LogLine, WorkerGroup, WorkerInfo, WorkerStatus
from treadle.model.jobs import Attempt, Awaited, JobInfo, Outcome, Page, Progress, QueueInfo, State
from treadle.model.operations import Backlog, FailureInfo, Holdup, LaneInfo
from treadle.model.schedules import ScheduleInfo
from treadle.policy.backoff import constant, exponential, linear
from treadle.policy.retention import Keep
from treadle.policy.retries import Fail, Retry
from treadle.policy.throttling import Limit
from treadle.structures.pipe import Pipe
from treadle.structures.priority_queue import PriorityQueue
from treadle.structures.store import KeyPage, Store
from treadle.tasks.calls import Call
from treadle.tasks.collection import Tasks
from treadle.tasks.context import CurrentJob, current_job
from treadle.tasks.dependencies import Depends
from treadle.tasks.outgoing import OutgoingJob
from treadle.tasks.tags import Tag
from treadle.tasks.task import AsyncTask, BatchTask, Enqueuer, Task
from treadle.tasks.workflows import Flow, gather

if TYPE_CHECKING:
    from treadle.service import Service

__all__ = [
    "App",
    "AsyncTask",
    "Attempt",
    "Awaited",
    "Backlog",
    "BatchTask",
    "Call",
    "CannotListen",
    "Checkpoint",
    "ChecksumMismatch",
    "CurrentJob",
    "Depends",
    "DownloadFailed",
    "DuplicateJob",
    "Enqueuer",
    "Event",
    "EventKind",
    "Events",
    "Fail",
    "FailureGroup",
    "FailureGroupNotFound",
    "FailureInfo",
    "Flow",
    "Holdup",
    "InvalidArguments",
    "InvalidMessage",
    "InvalidOption",
    "Job",
    "JobCancelled",
    "JobCrashed",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobNotRunning",
    "JobRefused",
    "JobTimedOut",
    "Keep",
    "KeyPage",
    "Lane",
    "LaneInfo",
    "Limit",
    "LogLine",
    "LoopBlocked",
    "Malformed",
    "MoveFailed",
    "NamedCall",
    "NoCurrentJob",
    "Outcome",
    "OutcomeUnknown",
    "OutgoingJob",
    "Output",
    "Override",
    "Page",
    "Pipe",
    "PriorityQueue",
    "Progress",
    "Queue",
    "QueueFull",
    "QueueInfo",
    "RequestRefused",
    "RestartFailed",
    "ResultTimeout",
    "Retry",
    "ScheduleInfo",
    "ScheduleNotFound",
    "Service",
    "State",
    "Store",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "Stream",
    "StreamInfo",
    "StreamNotFound",
    "Tag",
    "Task",
    "Tasks",
    "TreadleError",
    "UnknownTask",
    "UnreadableValue",
    "UnstorableValue",
    "WaitTimeout",
    "WorkerGroup",
    "WorkerInfo",
    "WorkerNotFound",
    "WorkerStatus",
    "WorkerUnresponsive",
    "WrongStatus",
    "WrongType",
    "aas_completed",
    "adownload",
    "as_completed",
    "constant",
    "current_job",
    "download",
    "exponential",
    "gather",
    "linear",
]


if not TYPE_CHECKING:  # which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        """The Service brings a web server with it, so it is loaded when first asked for."""
        if name != "Service":
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        from treadle.service import Service

        return Service
