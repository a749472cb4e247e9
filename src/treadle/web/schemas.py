"""The bodies of /api/v1, shared by its routes, its OpenAPI document and its client."""

import re
from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from treadle.client.client import Order
from treadle.engines.records import MAX_BATCH_JOBS, MAX_PARENTS, Conflict
from treadle.model.errors import InvalidOption
from treadle.model.jobs import State
from treadle.model.limits import MAX_NAME_BYTES, MAX_PRIORITY, MAX_SECONDS, MAX_TAGS
from treadle.structures.priority_queue import DEFAULT_PRIORITY

ERROR_HEADER = "treadle-error"
REASON_HEADER = "treadle-reason"
KEY_NOT_FOUND = "Key not found"
EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = 10  # seconds between the comments that show an event stream to be alive
MAX_PAGE = 1000
MAX_WAIT = 60

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_BYTES)]
Priority = Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="A larger one runs first.")]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Wait = Annotated[float, Meta(ge=0, le=MAX_WAIT)]
Count = Annotated[int, Meta(ge=0, le=MAX_PRIORITY)]
Limit = Annotated[int, Meta(ge=0, le=MAX_PAGE)]


def checked_token(token: str) -> str:
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]{1,1024}", token)):
        raise InvalidOption("The token must be 1 to 1,024 ASCII characters, with no spaces.")
    return token


class Error(Struct, omit_defaults=True):
    """Why the request was refused."""

    error: str
    job_id: str | None = None
    schedule: str | None = None
    traceback: str | None = None


class Body(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of request bodies, which refuse fields that they do not know."""


class _TaskCall(Body):
    task: Name
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: Name | None = None
    priority: Priority | None = None


class NewJob(_TaskCall):
    """A job to enqueue: a task's name and its arguments. The other fields are the options of `using`."""

    delay: Seconds | None = None
    at: Annotated[datetime, Meta(tz=True)] | None = None
    id: Name | None = None
    on_conflict: Conflict | None = None
    headers: dict[str, str] | None = None
    retries: Count | None = None
    timeout: Seconds | None = None
    lane: Name | int | None = None
    unique: Name | int | bool | None = None
    debounce: Seconds | None = None
    max_wait: Seconds | None = None
    expires: Seconds | None = None
    after: Annotated[list[Name], Meta(max_length=MAX_PARENTS, description="Ids of jobs.")] | None = None
    tags: Annotated[list[Name | int], Meta(max_length=MAX_TAGS)] | None = None
    unique_for: Seconds | None = None


class NewJobs(Body):
    jobs: Annotated[list[NewJob], Meta(max_length=10 * MAX_BATCH_JOBS)]


class NewSchedule(_TaskCall):
    """A schedule to store: a task's name and its arguments, with either `cron` and perhaps `tz`, or `every`."""

    cron: Name | None = None
    tz: Name | None = None
    every: Seconds | None = None
    overlap: bool = False
    catch_up: Count = 1


class Enqueued(Struct, frozen=True):
    """The job that an enqueue made or found.

    `created` is false if an unfinished job already had the id, or if the request was merged into an existing job.
    """

    id: str
    created: bool


class Result(Struct, frozen=True):
    id: str
    state: State
    result: Any
    error: str | None
    traceback: str | None


class Stack(Struct, frozen=True):
    """Where a running job's code is, as text."""

    stack: str


class Signal(Body):
    """A signal for a job: the name that its task gives to `wait_for`, and the value that the task then gets."""

    name: Name
    value: Any = None


class Chunk(Struct, frozen=True):
    """The data of a `chunk` event: a value that a job has emitted, and the number of the attempt that did."""

    attempt: int
    value: Any


class OutputEnd(Struct, frozen=True):
    """The data of an `end` event. `state` is null if the job is gone. `error` says why any output was left out."""

    state: State | None
    error: str | None


class Selection(Body):
    """Selects every job that matches all the filters that are given. Give `state`, `tag` or both."""

    state: State | Annotated[list[State], Meta(min_length=1)] | UnsetType = UNSET
    task: Name | None = None
    queue: Name | None = None
    tag: Name | int | None = None


class Retrial(Selection):
    """Selects the jobs to retry. By default those are the failed jobs."""

    state: State | Annotated[list[State], Meta(min_length=1)] = State.FAILED


class Restart(Body):
    """Says where a stream resumes. With no `cursor` that is its last checkpoint, and null means the beginning."""

    cursor: Any = UNSET


class NewOverride(Body):
    """A limit, as `treadle.Limit` takes it: a `rate` is like "100/s". With a `lane`, it is that lane's alone."""

    running: Count | None = None
    rate: Name | None = None
    lane: Name | None = None


class Changed(Struct, frozen=True):
    """How many jobs, items or members were changed. If no job was, the Treadle-Reason header says why."""

    changed: int


class Push(Body):
    """The items to add: a list of items that all get `priority`, or an object that gives each item's priority."""

    items: list[str] | dict[str, Priority]
    priority: Priority = DEFAULT_PRIORITY


class Pop(Body):
    count: Limit = 1
    order: Order = "desc"


class Feed(Body):
    """Names the task that gets the items, and how many items to take. With no `count`, all are taken."""

    task: Name
    count: Count | None = None
    order: Order = "desc"


class Size(Struct):
    count: int


class Item(Struct, frozen=True):
    item: str
    priority: int | float


class Messages(Body):
    """The messages to register. Each must have `receiver.name`, `receiver.id` and `action.type`."""

    messages: list[dict[str, Any]]


class Member(Body):
    member: str


class Move(Body):
    source: Name
    target: Name


class Next(Body):
    state: Name


class Merge(Body):
    sources: list[Name]
    target: Name


class Process(Body):
    """Names the task that gets the collected members. With no `id`, each id that has any members gets a job."""

    task: Name
    id: Name | None = None


class Scale(Body):
    processes: Count | None = None
    concurrency: Count | None = None


class Commanded(Struct):
    """The workers that a command was sent to. They act on it within a second."""

    workers: list[str]
