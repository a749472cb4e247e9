"""Says which public names go on which page of the API reference. A test checks that none is left out."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A class or a function, by the path that imports it."""

    path: str
    instance: str = ""  # What the manual calls an instance of the class, such as `app`.
    show_module: bool = True  # It is false for a class that users get from a call and never import.
    show_constructor: bool = False  # Whether users call the class themselves.
    show_fields: bool = False  # Whether its fields are for users to read.
    source: str = ""  # The module whose source is read, if the name cannot be imported everywhere.

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def value(self) -> Any:
        return None if self.source else resolve_name(self.path)


@dataclass(frozen=True)
class Page:
    """A page, with its entries by section. The links in `about` start from the folder `docs/reference/api`."""

    file: str
    title: str
    about: str
    sections: dict[str, list[Entry]]

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.sections.values() for entry in entries]


def names(words: str, module: str = "treadle", **options: Any) -> list[Entry]:
    """Return an entry for each word. `Job:job` also says what an instance is called."""
    return [Entry(*f"{module}.{word}".split(":"), **options) for word in words.split()]


def page(file: str, title: str, about: str, *groups: list[Entry]) -> Page:
    return Page(file, title, about, {"": [entry for group in groups for entry in group]})


_GUIDES = "../../guides"
_CLIENT = "treadle.web.client"
_DJANGO = "treadle.integrations.django"

PAGES = [
    page(
        "app.md",
        "The app",
        f"""An app joins one [store]({_GUIDES}/operations/stores.md) to your [tasks]({_GUIDES}/jobs/tasks.md).
        The guides explain [batch tasks]({_GUIDES}/jobs/batch-tasks.md), [hooks]({_GUIDES}/jobs/hooks.md),
        [dependencies]({_GUIDES}/jobs/dependencies.md), [limits]({_GUIDES}/jobs/limits.md),
        [tasks in packages]({_GUIDES}/jobs/packages.md), [schedules]({_GUIDES}/jobs/schedules.md),
        [streams]({_GUIDES}/data/streams.md), [workers]({_GUIDES}/operations/workers.md) and
        [retention]({_GUIDES}/jobs/jobs.md#retention). [Values](../values.md) says which types can be stored.""",
        names("App:app Tasks:tasks Keep:keep Limit:limit", show_constructor=True),
        names("Depends exponential linear constant OutgoingJob:outgoing"),
    ),
    page(
        "enqueueing.md",
        "Enqueueing and workflows",
        f"""These calls store jobs, one at a time, in bulk or as a [workflow]({_GUIDES}/jobs/workflows.md). The guides
        explain the options of `using`, under [tasks]({_GUIDES}/jobs/tasks.md), [unique jobs]({_GUIDES}/jobs/unique.md),
        [tags]({_GUIDES}/jobs/tags.md) and [transactions]({_GUIDES}/integrations/transactions.md).""",
        names("Enqueuer:task Task AsyncTask BatchTask Flow:flow Call:call gather"),
    ),
    page(
        "job.md",
        "Jobs and results",
        f"""A handle on a [job]({_GUIDES}/jobs/jobs.md) lets you wait for its result, read its
        [output]({_GUIDES}/jobs/output.md), send it a [signal]({_GUIDES}/jobs/waiting.md), or cancel it.
        The guides also explain [tags]({_GUIDES}/jobs/tags.md), [stuck jobs]({_GUIDES}/operations/stuck-jobs.md) and
        what to do in [an incident]({_GUIDES}/operations/incidents.md).""",
        names("Job:job as_completed aas_completed"),
        names("AsCompleted", "treadle.client.completion", show_module=False),
        names("Output:output Tag:tag"),
        names("JobInfo State:state Attempt Outcome Progress Awaited Holdup LogLine Page", show_fields=True),
    ),
    page(
        "current-job.md",
        "Inside a job",
        f"""A task uses these to report progress, save [steps]({_GUIDES}/jobs/workflows.md), wait for
        [signals and child jobs]({_GUIDES}/jobs/waiting.md), and decide whether it is retried. It can also emit
        [output]({_GUIDES}/jobs/output.md), and save a step in
        [your own transaction]({_GUIDES}/integrations/transactions.md#steps).""",
        names("current_job CurrentJob:current"),
        names("InTransaction:steps", "treadle.tasks.transaction_steps", show_module=False),
        names("Retry Fail", show_constructor=True),
    ),
    page(
        "queues-and-lanes.md",
        "Queues, lanes and failures",
        f"""These classes inspect, pause and retry many jobs at once, as you would in
        [an incident]({_GUIDES}/operations/incidents.md).""",
        names("Queue:queue QueueInfo Lane:lane LaneInfo FailureInfo", show_fields=True),
        names("FailureGroup:group"),
        names("Limits:app.limits", "treadle.client.task_limits", show_module=False),
        names("Override", show_fields=True),
    ),
    page(
        "schedules-and-streams.md",
        "Schedules and streams",
        f"""A [schedule]({_GUIDES}/jobs/schedules.md) enqueues periodic jobs. A [stream]({_GUIDES}/data/streams.md)
        turns the items of a source into jobs, which can write them to a [sink]({_GUIDES}/data/sinks.md).""",
        names("Schedules:app.schedules", "treadle.schedules", show_module=False),
        names("ScheduleInfo Stream:stream StreamInfo", show_fields=True),
        names("Checkpoint Malformed NamedCall", show_constructor=True),
        names("json_lines server_sent_events redis_list celery_queue", "treadle.ingest.sources"),
        names(
            "jsonl.JsonLinesSink:sink mongo.MongoSink:mongo_sink",
            "treadle.ingest.sinks",
            show_constructor=True,
        ),
        names(
            "mongo.write_in_order archive.MongoArchive:archive", "treadle.ingest.sinks", show_constructor=True
        ),
    ),
    page(
        "fleet.md",
        "Workers, events and statistics",
        f"""These classes run [workers]({_GUIDES}/operations/workers.md), [monitor]({_GUIDES}/operations/monitoring.md)
        them, and measure the backlog for [autoscaling]({_GUIDES}/operations/metrics.md).
        A worker's `id` attribute is the text that identifies it in the store.""",
        names("Worker:worker", "treadle.worker.worker", show_module=False),
        names("Fleet:app.fleet", "treadle.client.fleet", show_module=False),
        names("WorkerInfo:info WorkerStatus:status WorkerGroup", show_fields=True),
        names("ProcessInfo RunningJob Sample", "treadle.model.fleet", show_module=False, show_fields=True),
        names("Events:events Event EventKind", show_fields=True),
        names("Stats:app.stats", "treadle.client.stats", show_module=False),
        names("Backlog", show_fields=True),
        names(
            "TaskStats OutcomeCounts Histogram:histogram Period:period",
            "treadle.model.stats",
            show_module=False,
            show_fields=True,
        ),
    ),
    page(
        "shared-state.md",
        "Shared state",
        f"""All of an app's processes share its [key-value store]({_GUIDES}/data/store.md), its
        [priority queues]({_GUIDES}/data/priority-queues.md) and its [pipes]({_GUIDES}/data/pipes.md).""",
        names("Store:app.store KeyPage PriorityQueue:pq Pipe:pipe", show_fields=True),
    ),
    page(
        "utilities.md",
        "Downloads, threads and moving data",
        f"""These calls [download files]({_GUIDES}/data/downloads.md), run work on [threads]({_GUIDES}/data/threads.md)
        with no store, and [move data]({_GUIDES}/operations/moving.md) between stores.""",
        names("download adownload"),
        names(
            "Worker:worker Cluster:cluster Status by_key least_loaded",
            "treadle.threads",
            show_constructor=True,
        ),
        names("export_to import_from migrate", "treadle.moving"),
    ),
    page(
        "frameworks.md",
        "Frameworks and testing",
        f"""These calls [mount the dashboard]({_GUIDES}/operations/access.md), and join Treadle to
        [Django]({_GUIDES}/integrations/django.md), [FastAPI]({_GUIDES}/integrations/fastapi.md),
        [SQLAlchemy]({_GUIDES}/integrations/sqlalchemy.md), [OpenTelemetry]({_GUIDES}/integrations/tracing.md) and
        [pytest]({_GUIDES}/jobs/testing.md).""",
        names("create_app", "treadle.web"),
        names("urls", "treadle.web.django", source="treadle.web.django"),
        names("Backend ImmediateBackend get_app", _DJANGO, source=f"{_DJANGO}.backend"),
        names("enqueue_on_commit", _DJANGO, source=f"{_DJANGO}.database"),
        names(
            "fastapi.add_worker sqlalchemy.enqueue_on_commit opentelemetry.instrument", "treadle.integrations"
        ),
        names("Jobs:treadle_jobs", "treadle.integrations.pytest", show_module=False),
        names("sandbox", "treadle.integrations.pytest"),
    ),
    page(
        "http-client.md",
        "The HTTP client",
        """The [Python client](../http.md#the-python-client) works with an app through its HTTP API, so it needs neither
        the app's code nor access to the store.""",
        names("Client:client NewJob NewSchedule", _CLIENT, show_constructor=True),
        names(
            "RemoteJob:job output.RemoteOutput:output tag.RemoteTag:tag queue.RemoteQueue:queue",
            _CLIENT,
            show_module=False,
        ),
        names(
            "lanes.RemoteLane:lane lanes.RemoteLimits:client.limits failures.RemoteFailureGroup:group",
            _CLIENT,
            show_module=False,
        ),
        names(
            "fleet.RemoteFleet:client.fleet schedules.RemoteSchedules:client.schedules",
            _CLIENT,
            show_module=False,
        ),
        names("stream.RemoteStream:stream store.RemoteStore:client.store", _CLIENT, show_module=False),
        names("priority_queue.RemotePriorityQueue:pq pipe.RemotePipe:pipe", _CLIENT, show_module=False),
    ),
    page(
        "service-classes.md",
        "The Service's classes",
        f"""[The Service]({_GUIDES}/integrations/service.md) runs a key-value store, a task queue, workers and the HTTP
        API in one process.""",
        names("Service:service", show_constructor=True),
        names(
            "storage.Storage:service.storage queue.TaskQueue:service.task_queue",
            "treadle.compat",
            show_module=False,
        ),
        names("WorkerPool:service.worker_pool", "treadle.compat.pool", show_module=False),
        names("Task TaskStatus", "treadle.service", show_fields=True),
    ),
    Page(
        "errors.md",
        "Errors",
        f"""Every error is in `treadle` and derives from `TreadleError`. Where one fits, an error also derives from a
        built-in such as `ValueError` or `TimeoutError`. [Stores]({_GUIDES}/operations/stores.md) says what to do about
        the store's errors.""",
        {
            "The base class": names("TreadleError"),
            "A call that was refused": names(
                "InvalidOption InvalidArguments UnknownTask DuplicateJob JobRefused NoCurrentJob LoopBlocked "
                "JobNotRunning WorkerUnresponsive RestartFailed"
            ),
            "Values": names("UnstorableValue UnreadableValue InvalidMessage"),
            "Something is missing": names(
                "JobNotFound FailureGroupNotFound ScheduleNotFound StreamNotFound WorkerNotFound"
            ),
            "Waiting for a result": names("JobFailed JobCancelled ResultTimeout"),
            "During an attempt": names("JobTimedOut JobCrashed WaitTimeout"),
            "The store": names("StoreError StoreUnavailable OutcomeUnknown StoreFull WrongType"),
            "HTTP": names("CannotListen RequestRefused"),
            "Threads, downloads and moves": names(
                "QueueFull WrongStatus DownloadFailed ChecksumMismatch MoveFailed"
            ),
        },
    ),
]
