"""The App: one store, and the tasks that use it."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from treadle.client.actions import change_all
from treadle.client.client import Client, Order, States, make_query
from treadle.client.events import Events
from treadle.client.failures import FailureGroup, find_failure, list_failures
from treadle.client.fleet import Fleet, list_workers
from treadle.client.ids import id_of
from treadle.client.job import Job
from treadle.client.lanes import Lane, list_lanes
from treadle.client.queues import Queue, list_queues
from treadle.client.stats import Stats
from treadle.client.task_limits import Limits
from treadle.codec.registered import register
from treadle.codec.shapes import Mode
from treadle.codec.signature import Signature
from treadle.engines import Location
from treadle.engines.ops import Op, twins
from treadle.engines.records import Placement, Query, Sort, line_of
from treadle.ingest.streams.definition import SourceFunction
from treadle.ingest.streams.stream import RECONNECT_BACKOFF, Stream, StreamInfo, Targets
from treadle.model import celery_spellings, limits
from treadle.model.errors import InvalidOption, StreamNotFound
from treadle.model.fleet import GroupMode, WorkerGroup, WorkerInfo
from treadle.model.jobs import JobInfo, Page, QueueInfo, State
from treadle.model.limits import Duration
from treadle.model.operations import LaneInfo
from treadle.policy.backoff import Backoff
from treadle.policy.retention import Keep
from treadle.schedules import Schedules
from treadle.structures.pipe import Pipe, list_pipes
from treadle.structures.pipe_jobs import COMPLETION_HOOK, end_pipe_job
from treadle.structures.pipe_settings import COLLECTOR, DEFAULT_STATES, PipeSettings
from treadle.structures.priority_queue import PriorityQueue, list_priority_queues
from treadle.structures.store import Store
from treadle.tasks.collection import DeclaredSchedule, Owner, Tasks
from treadle.tasks.declaration import Declaration, Settings, SharedOptions
from treadle.tasks.decorator import Decorators
from treadle.tasks.functions import identity_of, is_async, is_generator
from treadle.tasks.outgoing import OutgoingJob
from treadle.tasks.places import ModuleRun, Place
from treadle.tasks.registry import Hook, Registry, add_hook, wrapping_hook
from treadle.tasks.tags import Tag
from treadle.tasks.task import Enqueuer, task_for
from treadle.tasks.workflows import DEFAULT_QUEUE, Flow

if TYPE_CHECKING:
    from treadle.worker.worker import Worker

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
EnqueueHook = TypeVar("EnqueueHook", bound=Callable[[OutgoingJob], object])

log = logging.getLogger("treadle")

_UNSTATED = tuple(State)


class App(Decorators):
    """The entry point to Treadle: one store, and the tasks, schedules and workers that use it.

    The store is `url` (a URL or a redis-py client), or else $TREADLE_URL, or else sqlite:///treadle.db. An app
    opens nothing until it is first used, so it is safe to create one at import time and before a fork.

    Apps with different values of `namespace` can share a store without seeing each other's data. Workers import the
    modules in `include` to find their tasks. `keep` is a duration or a `Keep`, and bounds how long completed and
    cancelled jobs are kept. `outbox` is the URL of a PostgreSQL database in whose transactions jobs can be enqueued,
    for when the store is not that database. Any other option is a default for the app's tasks, such as `retries`.

    `app.store` is the shared key-value store, `app.schedules` manages periodic jobs, and `app.limits` overrides limits
    at run time.
    """

    def __init__(
        self,
        url: "Location | None" = None,
        *,
        namespace: str = "treadle",
        include: Iterable[str] = (),
        keep: Keep | Duration | None = None,
        outbox: str | None = None,
        **defaults: Unpack[SharedOptions],
    ) -> None:
        self._settings, self._defaults = Settings.checked(defaults, "App()"), defaults
        self._added: list[Tasks] = []
        self.keep = keep if isinstance(keep, Keep) else Keep() if keep is None else Keep(keep)
        self.groups: dict[str, WorkerGroup] = {}
        self._group_runs: dict[str, ModuleRun | None] = {}
        self._declared_streams: dict[str, Stream] = {}
        url = os.environ.get("TREADLE_URL") or None if url is None else url
        self.client = Client(_default_url() if url is None else url, _checked_namespace(namespace), outbox)
        self.registry = Registry(self.client, include)
        self.registry.completion_hooks[COMPLETION_HOOK] = partial(end_pipe_job, self.client)
        self.schedules = Schedules(self.client, self.registry)
        self.limits = Limits(self.client)
        self.store = Store(self.client)
        self.private_store = Store(self.client, "private")  # Treadle's own keys, which `store` cannot reach
        if url is None:
            log.info("No store was named, so jobs go to %s", self.address)

    def __repr__(self) -> str:
        return f"<App {self.namespace} on {self.address}>"

    if not TYPE_CHECKING:  # A type checker would take it for a promise of every attribute.

        def __getattr__(self, name):
            raise celery_spellings.no_attribute(self, name, celery_spellings.APP)

    @property
    def namespace(self) -> str:
        """The name that keeps this app's data apart from that of other apps on the same store."""
        return self.client.namespace

    @property
    def address(self) -> str:
        """The store's URL, with any password hidden."""
        return self.client.engine.address

    @property
    def location(self) -> "Location":
        """The store's URL or client, including any password, to pass to `bind` later. A SQLite path is absolute."""
        return self.client.location

    def bind(self, url: "Location | None" = None, *, namespace: str | None = None) -> None:
        """Use another store or namespace from now on. Tasks that are already defined follow."""
        namespace = self.namespace if namespace is None else _checked_namespace(namespace)
        self.client.move_to(self.location if url is None else url, namespace)

    def close(self) -> None:
        """Close connections to the store. They open again if the app is used again."""
        self.client.close()

    def _declare(self, declaration: Declaration) -> object:
        definition = declaration.define(self._defaults)
        self.registry.add(definition)
        return task_for(self.registry, definition)

    def add(self, *collections: Tasks) -> None:
        """Add the tasks and schedules of each `Tasks` collection to this app, so that their jobs go to its store.

        Tasks and schedules that are declared on a collection later are added too.
        """
        for tasks in collections:
            if not isinstance(tasks, Tasks):
                raise limits.refuse("What an app adds", "a treadle.Tasks", tasks)
        new = [
            tasks
            for tasks in dict.fromkeys(collections)
            if not (tasks in self._added or tasks.is_in(self.registry))
        ]
        for tasks in new:
            tasks.give_to(Owner(self.registry, self._defaults, self.schedules.declare))
        for tasks in new:
            tasks.give_schedules()
        self._added += collections
        if run := ModuleRun.current():
            self.registry.set_up_by.append(run.module)

    def register_type(
        self,
        cls: type[T],
        *,
        encode: Callable[[T], Any],
        decode: Callable[[Any], T],
        name: str | None = None,
    ) -> None:
        """Make a class storable throughout this process. `encode` gives a storable value, and `decode` undoes that.

        Stored values carry `name`, which is the class's own by default. Registering a class again replaces it.
        """
        register(cls, encode, decode, name)
        if run := ModuleRun.current():
            self.registry.set_up_by.append(run.module)

    @contextmanager
    def override(self, provider: Callable[..., Any], replacement: Callable[..., Any]) -> Iterator[None]:
        """Use another provider wherever a task depends on this one, during a `with` block. It is meant for tests."""
        if not callable(replacement):
            raise limits.refuse("A replacement", "a provider, such as lambda: value", replacement)
        overrides, key = self.registry.overrides, identity_of(provider)
        earlier, overrides[key] = overrides.get(key), replacement
        try:
            yield
        finally:
            del overrides[key]
            if earlier:
                overrides[key] = earlier

    def task_named(self, name: str) -> Enqueuer[..., Any]:
        """Return a task by its name, to enqueue it without importing its code.

        If the task is defined in this app, its options and annotations apply.
        """
        if known := self.registry.tasks.get(limits.name("A task's name", name)):
            return Enqueuer(
                self.client, known.signature, known.placement, None, Mode.PLAIN, bool(known.lane_limit)
            )
        return Enqueuer(
            self.client,
            Signature(name),
            Placement(line_of(self._settings.queue, name), self._settings.priority),
        )

    def stream(
        self,
        *,
        into: Targets | None = None,
        name: str | None = None,
        queue: str = DEFAULT_QUEUE,
        backoff: Backoff = RECONNECT_BACKOFF,
        max_pending: int = 100_000,
    ) -> Callable[[SourceFunction], Stream]:
        """Make a generator a stream: one worker runs it, and its items become jobs of the tasks in `into`.

        An item that is a `NamedCall` goes only to the task that it names. Without `into`, that may be any task.

        After an error of its source, the stream reconnects after `backoff`, which by default grows from 1 to 60
        seconds.
        """

        def declare(function: SourceFunction) -> Stream:
            stream = Stream(
                self.client, self.registry, function, self.task_named, into, name, queue, backoff, max_pending
            )
            self._declared_streams[stream.name] = stream
            return stream

        return declare

    def stream_named(self, name: str) -> Stream:
        """Return the stream that this app declares under this name. Raises StreamNotFound if there is none."""
        if name not in self._declared_streams:
            others = ", ".join(sorted(self._declared_streams)) or "none, so name the app that declares it"
            raise StreamNotFound(f"The app has no stream {name!r}. It has {others}.")
        return self._declared_streams[name]

    def _streams(self) -> Op[list[StreamInfo]]:
        """Return the state of each stream that this app declares."""
        found = []
        for _, stream in sorted(self._declared_streams.items()):
            found.append((yield from stream._info()))
        return found

    def cron(
        self,
        expression: str,
        call: Flow[Any],
        *,
        tz: str | tzinfo | None = None,
        name: str | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> str:
        """Enqueue `call` at the times that match, while a worker runs this code. Returns the schedule's name.

        `call` is a prepared call or a workflow. `tz` is UTC by default, or TIME_ZONE for a Django backend's app.
        Without `overlap`, a tick is skipped while the last run is unfinished. After downtime, the last `catch_up` of
        the missed ticks run.
        """
        return self.schedules.declare(DeclaredSchedule(call, expression, None, tz, name, overlap, catch_up))

    def every(
        self,
        interval: Duration,
        call: Flow[Any],
        *,
        name: str | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> str:
        """Enqueue `call` at a fixed interval, counted from when a worker first saw the schedule.

        It returns the schedule's name, and has the same options as `cron`.
        """
        return self.schedules.declare(DeclaredSchedule(call, None, interval, None, name, overlap, catch_up))

    def lifespan(self, function: F) -> F:
        """Register a generator function that sets up and tidies up each worker process.

        The code before its `yield` runs when the process starts, and the code after it runs when the process stops.
        """
        add_hook(self.registry.lifespans, wrapping_hook("lifespan", function))
        return function

    def middleware(self, function: F) -> F:
        """Register a generator function that wraps every attempt of every job.

        The function takes the current job, and the attempt runs at its `yield`.
        """
        add_hook(self.registry.middleware, wrapping_hook("middleware", function))
        return function

    def on_failure(self, function: F) -> F:
        """Register a function to be called with the `JobInfo` and the error whenever a job fails for good."""
        add_hook(self.registry.failure_hooks, Hook(function, is_async(function), Place.of(function)))
        return function

    def on_enqueue(self, function: EnqueueHook) -> EnqueueHook:
        """Register a function to be called with an `OutgoingJob` before each job is stored.

        It may add headers to the job, or raise JobRefused to keep the job out.
        """
        if is_async(function) or is_generator(function):
            raise InvalidOption(
                "An on_enqueue hook must be a plain function, since blocking code calls it too."
            )
        self.registry.add_enqueue_hook(Hook(function, False, Place.of(function)))
        return function

    def group(
        self,
        name: str,
        queues: Iterable[str] | None = None,
        *,
        mode: GroupMode = "balanced",
        concurrency: int = 16,
        processes: int | None = None,
    ) -> WorkerGroup:
        """Declare a group of workers, for `treadle worker --group NAME` and `worker(group=NAME)`.

        In a `balanced` group all of them work. In a `failover` group one process does, and the others stand by.
        `processes` is how many the command starts. It is 1, or for a failover group 2: a leader and a standby.
        """
        run = ModuleRun.current()
        if limits.name("A group's name", name) in self.groups and not (
            run and run.follows(self._group_runs[name])
        ):
            raise InvalidOption(f"The group {name!r} is declared twice.")
        self._group_runs[name] = run
        limits.one_of("mode", mode, ("balanced", "failover"))
        if processes is None:
            processes = 2 if mode == "failover" else 1
        self.groups[name] = WorkerGroup(
            name,
            mode,
            limits.queue_names(queues),
            limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY),
            limits.whole("processes", processes, 1, limits.MAX_PROCESSES),
        )
        return self.groups[name]

    def worker(
        self,
        queues: Iterable[str] | None = None,
        concurrency: int | None = None,
        lease: Duration = 10,
        grace: Duration = 25,
        *,
        id: str | None = None,
        group: str | None = None,
        report_interval: Duration | None = 1,
    ) -> "Worker":
        """Create a worker for `queues`, or for all queues. Call its `run()`, or use it in `with` or `async with`.

        `concurrency` is how many jobs run at once. It is 16, unless `group` gives other defaults for it and for
        `queues`. If the worker is silent for `lease`, other workers take over its jobs. When it is stopped, running
        jobs get `grace` to finish.

        With an `id`, the worker stays in `workers()` after it has stopped. With a `report_interval` of 0 or None,
        it is never listed there.
        """
        from treadle.worker.settings import Settings
        from treadle.worker.telemetry.identity import Identity
        from treadle.worker.worker import Worker

        identity = Identity.checked(id, self.groups, group, report_interval)
        settings = Settings.checked(*identity.defaults_for(queues, concurrency), lease, grace, self.keep)
        return Worker(self.client, self.registry, settings, identity)

    @property
    def fleet(self) -> Fleet:
        """The commands that stop, restart and scale workers, wherever they run."""
        return Fleet(self.client)

    @property
    def stats(self) -> Stats:
        """The statistics of outcomes, run times and wait times, across all workers."""
        return Stats(self.client)

    def events(
        self,
        kinds: str | Iterable[str] | None = None,
        *,
        task: str | None = None,
        queue: str | None = None,
        timeout: Duration | None = None,
    ) -> Events:
        """Listen to what happens to jobs and workers from now on, by iterating over the result.

        `kinds`, `task` and `queue` narrow what is heard. The iteration ends when `timeout` passes without an event.
        """
        events = self.aevents(kinds, task=task, queue=queue, timeout=timeout)
        events.open()
        return events

    def aevents(
        self,
        kinds: str | Iterable[str] | None = None,
        *,
        task: str | None = None,
        queue: str | None = None,
        timeout: Duration | None = None,
    ) -> Events:
        """The asyncio form of `events`. It starts to listen at `async with`, or at the first step of `async for`."""
        return Events(self.client.engine.logs, kinds, task, queue, timeout)

    def _workers(self) -> Op[list[WorkerInfo]]:
        """Return the last report of each worker that is live, was started with an id, or has just died."""
        return list_workers(self.client)

    def queue(self, name: str = DEFAULT_QUEUE) -> Queue:
        """Return the queue of this name, to count, pause or purge its jobs. Queues need not be created first."""
        return Queue(self.client, name)

    def tag(self, name: str | int) -> Tag:
        """Return the jobs that have this tag as a whole, to count, wait for, cancel or follow them."""
        return Tag(self.client, name)

    def priority_queue(self, name: str) -> PriorityQueue:
        """Return the priority queue of this name, which is a shared set of strings that are ordered by priority."""
        return PriorityQueue(self.client, name)

    def pipe(
        self,
        name: str,
        *,
        states: Iterable[str] = DEFAULT_STATES,
        prefix: str | None = None,
        postfix: str | None = None,
        collector: str = COLLECTOR,
    ) -> Pipe:
        """Return the pipe of this name, whose messages start in the state `collector` and move through `states`."""
        return Pipe(self.client, PipeSettings.checked(name, states, prefix, postfix, collector))

    def _priority_queues(self) -> Op[list[str]]:
        """Return the names of the priority queues that have items."""
        return list_priority_queues(self.client)

    def _pipes(self) -> Op[list[Pipe]]:
        """Return every pipe that has been added to, each with the settings that its last addition used."""
        return list_pipes(self.client)

    def lane(self, name: str | int) -> Lane:
        """Return a handle on a lane, to pause it or to read its backlog."""
        return Lane(self.client, name)

    def _lanes(
        self, limit: int = 100, *, queue: str | None = None, task: str | None = None
    ) -> Op[list[LaneInfo]]:
        """Return the `limit` lanes with the most pending jobs, and after them any other lanes that are paused."""
        lanes = yield from list_lanes(self.client, queue, task)
        return [*lanes[: limits.whole("limit", limit, 0)], *(lane for lane in lanes[limit:] if lane.paused)]

    def _failures(self, task: str | None = None, limit: int = 100) -> Op[list[FailureGroup]]:
        """Return the failed jobs grouped by task, type of error and the place that raised it, the largest first."""
        return list_failures(self.client, task, limits.whole("limit", limit, 0))

    def _failure(self, id: str) -> Op[FailureGroup]:
        """Return the group of failed jobs with this id. Raises FailureGroupNotFound."""
        return find_failure(self.client, id)

    def _queues(self) -> Op[list[QueueInfo]]:
        """Return the size of every queue that has jobs or is paused."""
        return list_queues(self.client)

    def _job(self, job_id: str) -> Op[Job[Any]]:
        """Return a handle on the job that has this id. Raises JobNotFound if there is none."""
        key = yield from self.client.key_of(job_id)
        return Job(self.client, key, None if job_id == id_of(key) else job_id, created=False)

    def _jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        limit: int = 100,
        offset: int = 0,
        sort: Sort = "created",
        order: Order = "desc",
        *,
        tag: str | int | None = None,
    ) -> Op[Page[JobInfo]]:
        """Return a page of the jobs that match the filters, newest first unless `sort` and `order` say otherwise."""
        return self.client.page(make_query(state, task, queue, sort, order, tag=tag), offset, limit)

    def _retry_jobs(
        self,
        state: States = State.FAILED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Retry every job that matches the filters, and return how many were retried."""
        return change_all(self.client, "retry", make_query(state, task, queue, tag=tag))

    def _cancel_jobs(
        self,
        state: States = _UNSTATED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Cancel every job that matches the filters, and return how many were cancelled. Give `state` or `tag`."""
        return change_all(self.client, "cancel", _stated_query(state, task, queue, tag))

    def _delete_jobs(
        self,
        state: States = _UNSTATED,
        task: str | None = None,
        queue: str | None = None,
        *,
        tag: str | int | None = None,
    ) -> Op[int]:
        """Delete every job that matches the filters, and return how many were deleted. Give `state` or `tag`."""
        return change_all(self.client, "delete", _stated_query(state, task, queue, tag))

    streams, astreams = twins(_streams)
    workers, aworkers = twins(_workers)
    queues, aqueues = twins(_queues)
    lanes, alanes = twins(_lanes)
    failures, afailures = twins(_failures)
    failure, afailure = twins(_failure)
    priority_queues, apriority_queues = twins(_priority_queues)
    pipes, apipes = twins(_pipes)
    job, ajob = twins(_job)
    jobs, ajobs = twins(_jobs)
    retry_jobs, aretry_jobs = twins(_retry_jobs)
    cancel_jobs, acancel_jobs = twins(_cancel_jobs)
    delete_jobs, adelete_jobs = twins(_delete_jobs)


def _stated_query(state: States, task: str | None, queue: str | None, tag: str | int | None) -> Query:
    """Refuse a change that would reach every job only because its filters were left out."""
    if state is _UNSTATED and tag is None:
        raise InvalidOption(
            "Say which jobs to change, with state= or tag=. For jobs in any state, give state=None."
        )
    return make_query(state, task, queue, tag=tag)


def _checked_namespace(namespace: str) -> str:
    if not re.fullmatch(r"[\w.:-]+", limits.name("namespace", namespace), re.ASCII):
        raise limits.refuse("namespace", "letters, digits and _ . : -", namespace)
    return namespace


def _default_url() -> str:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        raise InvalidOption(
            "No store was named, and under Kubernetes a local file would vanish with its pod, jobs and all. "
            "Set TREADLE_URL to a Redis or a PostgreSQL, or to a sqlite:/// file on a persistent volume."
        )
    return "sqlite:///treadle.db"
