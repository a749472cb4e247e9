"""The `Stream` that `@app.stream` returns. It declares the stream's job, and can stop and restart it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from msgspec import UNSET, Struct, structs

from treadle.client.client import Client
from treadle.client.info import describe_job
from treadle.client.inserts import insert
from treadle.client.job import Job
from treadle.client.streams import RECONNECTING, Position, Status, StreamState
from treadle.codec.shapes import Mode
from treadle.codec.signature import Signature
from treadle.engines.ops import Op, twins
from treadle.engines.records import Conflict, NewJobs, Placement, Record, line_of
from treadle.ingest.streams.definition import SourceFunction, StreamDefinition
from treadle.ingest.streams.targets import TargetTasks
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.jobs import UNFINISHED, State
from treadle.policy.backoff import Backoff, exponential
from treadle.policy.retries import Fail, RetryPolicy
from treadle.tasks.context import current_job
from treadle.tasks.declaration import default_name
from treadle.tasks.functions import is_async
from treadle.tasks.places import Place
from treadle.tasks.registry import Definition, Registry
from treadle.tasks.task import Enqueuer

Targets: TypeAlias = Enqueuer[..., Any] | Sequence[Enqueuer[..., Any]]

RECONNECT_BACKOFF = exponential(1, cap=60)
_WITHOUT_END = 2**31
_SHOWN_AS = {State.PROCESSING: "running", State.CANCELLED: "stopped", State.FAILED: "failed"}


class StreamInfo(Struct, frozen=True):
    """A stream as it was when it was read.

    Its `state` is "pending" until a worker takes it, and then "running", "stopped", "failed" or "finished". It is
    "reconnecting" from an error of its source until the source works again. `error` says why it is reconnecting or has
    failed.
    """

    name: str
    state: str
    cursor: Any
    jobs: int
    error: str | None = None


class Stream:
    """A generator that one worker keeps running, and whose items become jobs. `@app.stream` makes one.

    Its `name` attribute is the name by which commands and the dashboard know the stream.
    """

    def __init__(
        self,
        client: Client,
        registry: Registry,
        function: SourceFunction,
        task_named: Callable[[str], Enqueuer[..., Any]],
        into: Targets | None,
        name: str | None,
        queue: str,
        backoff: Backoff,
        max_pending: int,
    ) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise limits.refuse("A stream", "a generator function, or one that returns an iterable", function)
        self._targets = [] if into is None else _checked_targets(into)
        self._task_named = task_named
        self.name = limits.name("A stream's name", default_name(function) if name is None else name)
        self.client = client
        self.state = StreamState(client, self.name)
        signature, max_pending = Signature(self.name, function), limits.whole("max_pending", max_pending, 1)
        self._definition = StreamDefinition(
            self.name, function, signature, backoff, max_pending, client, self.state
        )
        if len(signature.python.parameters) > 1:
            raise InvalidOption(f"The stream {self.name} must take one argument, the cursor, or none.")
        self._registry = registry
        self._place = Place.of(function)
        self._queue = limits.name("queue", queue)
        self._task = self._define(
            self.name, self._run, RetryPolicy(_WITHOUT_END, backoff, Exception), self._ensure
        )
        rejects = self._define(f"{self.name}.malformed", _malformed, RetryPolicy(0, backoff, Exception))
        client.own_tasks |= {self.name, rejects.name}
        self._rejects: Enqueuer[..., Any] = Enqueuer(client, rejects.signature, rejects.placement)

    def __repr__(self) -> str:
        return f"<Stream {self.name}>"

    def __call__(self, *cursor: Any) -> Any:
        """Call the generator function, to read the source in this process without storing anything."""
        return self._definition.function(*cursor)

    def cursor_from(self, plain: Any) -> Any:
        """Convert a cursor that came as JSON to the type that the generator function's annotation names.

        It is internal.
        """
        return None if plain is None else self._definition.signature.conform([plain], {}, Mode.PLAIN)[0][0]

    def _info(self) -> Op[StreamInfo]:
        """Return the stream's state and how far it has read."""
        job, record = (yield from self.state.job()), (yield from self.state.record())
        position = (job and (yield from self.state.position(job.key))) or record.position
        state, error = _state_of(job) if record.status is Status.ACTIVE else (record.status.value, None)
        return StreamInfo(self.name, state, self._definition.cursor_at(position), position.jobs, error)

    def _stop(self) -> Op[None]:
        """Stop the stream until `restart`, and keep its cursor. Cancelling the stream's job does the same."""
        if (yield from self.state.record()).status is Status.ACTIVE:
            yield from self.state.update(Status.STOPPED)
        yield from self._cancel_job()

    def _restart(self, cursor: Any = UNSET) -> Op[Job[None]]:
        """Run the stream again, whatever its state, and return its new job.

        It resumes from its last checkpoint, or from `cursor` if that is given. A `cursor` of None is the beginning.
        """
        encoded = (
            None if cursor is UNSET or cursor is None else self._definition.signature.codec.encode(cursor)
        )
        if job := (yield from self._cancel_job()):  # This comes first, so that the position stops moving.
            yield from self.state.delete_job(job, list(State))
        last = (yield from self.state.record()).position
        yield from self.state.update(Status.ACTIVE, last if cursor is UNSET else Position(encoded, last.jobs))
        return (yield from self._enqueue("replace"))

    info, ainfo = twins(_info)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)

    def _ensure(self) -> Op[None]:
        """Enqueue the stream's job if it is missing and the stream is active. Workers call this regularly.

        If someone has cancelled the job, it marks the stream as stopped instead.
        """
        record, job = (yield from self.state.record()), (yield from self.state.job())
        if job and job.state is State.CANCELLED:
            yield from self.state.keep_position(job.key, stop=True, record=record)
        elif not job and record.status is Status.ACTIVE:
            yield from self._enqueue("keep")

    def _cancel_job(self) -> Op[Record | None]:
        if job := (yield from self.state.job()):
            yield from self.state.cancel_job(job.key, UNFINISHED)
        return job

    def _enqueue(self, on_conflict: Conflict) -> Op[Job[None]]:
        placement = structs.replace(self._task.placement, alias=self.state.job_id, on_conflict=on_conflict)
        inserted = yield from insert(
            self.client.engine, NewJobs([placement], [self._task.signature.encode((), {})])
        )
        return Job(self.client, inserted.keys[0], placement.alias, inserted.new[0])

    async def _run(self) -> None:
        from treadle.ingest.streams.runner import Runner  # It loads asyncio, which producers do not need.

        if (job := current_job()).id != self.state.job_id:
            raise Fail(f"{self.name} is a stream, which has one job of its own. Use its restart().")
        targets = TargetTasks(self.client, self._targets, self._task_named, self._rejects)
        await Runner(self._definition, job, targets).run()

    def _define(
        self,
        name: str,
        function: Callable[..., Any],
        policy: RetryPolicy,
        ensure: Callable[[], Op[None]] | None = None,
    ) -> Definition:
        signature, placement = Signature(name, function), Placement(line_of(self._queue, name))
        task = Definition(
            name,
            function,
            is_async(function),
            signature,
            placement,
            policy,
            singleton=ensure,
            place=self._place,
        )
        self._registry.add(task)
        return task


def _state_of(job: Record | None) -> tuple[str, str | None]:
    """Return the state of an active stream that has this job, and the error that explains that state."""
    if job is None:
        return "pending", None
    info = describe_job(job)
    message = (info.progress and info.progress.message) or ""
    if job.state is State.PROCESSING and message.startswith(RECONNECTING):
        return "reconnecting", message.removeprefix(RECONNECTING)
    return _SHOWN_AS.get(job.state, "pending"), info.error if job.state is State.FAILED else None


def _checked_targets(into: Targets) -> list[Enqueuer[..., Any]]:
    targets: list[Any] = list(into) if isinstance(into, list | tuple) else [into]
    if not targets or not all(isinstance(each, Enqueuer) for each in targets):
        raise limits.refuse("into", "a task, or a list of tasks", into)
    return targets


def _malformed(data: Any, reason: str) -> None:
    raise Fail(reason)
