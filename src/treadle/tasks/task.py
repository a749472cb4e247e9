"""A task: a function that can be called here or enqueued for a worker.

`enqueue` encodes the arguments into a `Call`, which the client's `Writer` stores. A job's *placement* holds the options
that the store acts on, such as its queue. Its *job options* travel in its body, and only the worker reads them.
"""

import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast

from msgspec import structs

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.codec.fingerprint import fingerprint
from treadle.codec.shapes import Mode
from treadle.codec.signature import Options, Signature
from treadle.engines.ops import Op, arun, run
from treadle.engines.postgres.user_connections import UserConnection, adapt
from treadle.engines.records import MAX_PARENTS, Placement, split_line
from treadle.model import celery_spellings
from treadle.model.errors import InvalidArguments, InvalidOption
from treadle.tasks import options
from treadle.tasks.calls import Call, Following
from treadle.tasks.direct_calls import acall_directly, call_directly
from treadle.tasks.no_app import NoApp
from treadle.tasks.registry import Definition, Registry
from treadle.tasks.sending import store_all
from treadle.tasks.transactions import transaction_for

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
A = TypeVar("A")
A_contra = TypeVar("A_contra", contravariant=True)

UNCHECKED = "unchecked"  # The option that marks a job whose producer did not know the task's signature.
_NO_KEYWORDS: dict[str, Any] = {}


class TakesOne(Protocol[A_contra, R]):
    """A task that can be called with one argument."""

    def prepare(self, argument: A_contra, /) -> Call[R]: ...
    def enqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]: ...
    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]: ...


class Enqueuer(Generic[P, R]):
    """A task together with the options to enqueue it with. `task.using` and `app.task_named` return one."""

    def __init__(
        self,
        client: Client,
        signature: Signature,
        placement: Placement,
        job_options: Options = None,
        mode: Mode = Mode.EXACT,
        needs_lane: bool = False,
        connection: UserConnection | None = None,
        on_commit: bool = True,
    ) -> None:
        self._connection = connection
        self._on_commit = on_commit
        self.signature = signature
        self._client = client
        self._placement = placement
        self._job_options = job_options if signature.known else {**(job_options or {}), UNCHECKED: True}
        self._mode = mode
        self._needs_lane = needs_lane
        # Most calls need no check, conversion or fingerprint, so they take a shorter path.
        self._no_app = client if isinstance(client, NoApp) else None
        self._only_encodes = mode is Mode.EXACT and not (
            self._no_app
            or placement.unique
            or placement.unique_for
            or placement.debounce
            or placement.max_wait is not None
            or (needs_lane and not placement.lane)
        )

    @property
    def name(self) -> str:
        """The task's name, by which workers find its function."""
        return split_line(self._placement.line)[1]

    @property
    def queue(self) -> str:
        """The name of the queue that the jobs go to."""
        return split_line(self._placement.line)[0]

    @property
    def priority(self) -> int:
        """The priority that the jobs get. A larger number runs first."""
        return self._placement.priority

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    if not TYPE_CHECKING:  # A type checker would take it for a promise of every attribute.

        def __getattr__(self, name):
            raise celery_spellings.no_attribute(self, name, celery_spellings.TASK)

    def using(self, **using: Unpack[options.Using]) -> "Enqueuer[P, R]":
        """Return the same task with other options, such as `queue`, `priority`, `delay`, `id` or `unique`.

        This task is left as it is, so write `task.using(delay=60).enqueue(...)`.
        """
        task = self._copy_with(
            *options.apply(using, self._placement, self._job_options, self._client), self._mode
        )
        if (connection := using.get("connection")) is not None:
            task._connection = adapt(connection)
        task._on_commit &= options.waits(using.get("on_commit"))
        return self._noted(task, self.using, **using)

    def converting(self, mode: Mode) -> "Enqueuer[..., R]":
        """Return the same task, but one that converts arguments from the form that JSON or a command line gives.

        It is internal.
        """
        return self._noted(self._copy_with(self._placement, self._job_options, mode), self.converting, mode)

    def carrying(self, option: str, value: Any) -> "Enqueuer[P, R]":
        """Return the same task, but one whose jobs carry a value for the completion hook named `option`.

        It is internal.
        """
        return self._copy_with(self._placement, {**(self._job_options or {}), option: value}, self._mode)

    def _noted(self, made: T, method: Callable[..., object], /, *args: Any, **kwargs: Any) -> T:
        """Return what a method has made. If the task has no app yet, the method will be called again once it has."""
        if self._no_app:
            self._no_app.note(made, functools.partial(method, *args, **kwargs))
        return made

    def _copy_with(self, placement: Placement, job_options: Options, mode: Mode) -> "Enqueuer[P, R]":
        return Enqueuer(
            self._client,
            self.signature,
            placement,
            job_options,
            mode,
            self._needs_lane,
            self._connection,
            self._on_commit,
        )

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check and encode a call without storing it. Enqueue the call later, or use it in a workflow or a schedule."""
        if self._only_encodes:
            body = self.signature.encode(args, kwargs, self._job_options)
            return Call(self._client, self._placement, body, self._connection, self._on_commit)
        call: Call[R] = Call(self._client, *self._encode(args, kwargs), self._connection, self._on_commit)
        return self._noted(call, self.prepare, *args, **kwargs)

    def following(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Following[R]:
        """Prepare a workflow step that gets the previous result and then these arguments. `Flow.then` uses it.

        It is internal.
        """
        self._check()
        rest = self.signature.conform(args, kwargs, self._mode, skipped=1)

        def encode(source: Iterable[object]) -> bytes:
            return self.signature.encode_rest(*rest, {**(self._job_options or {}), "input": list(source)})

        step: Following[R] = Following(
            self._client, self._placement, encode, self._connection, self._on_commit
        )
        return self._noted(step, self.following, args, kwargs)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job that will call the task with these arguments, and return a handle on that job."""
        return self.prepare(*args, **kwargs).enqueue()

    def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Job[R]]:
        """The asyncio form of `enqueue`: store a job, and return a handle on it."""
        return self.prepare(*args, **kwargs).aenqueue()

    def enqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]:
        """Store a job for each tuple of arguments or prepared call, and return the jobs.

        The jobs are stored in chunks of up to 1,000, and each chunk is atomic.
        """
        return run(self._store_all(calls))

    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]:
        """The asyncio form of `enqueue_many`: store a job for each tuple of arguments or prepared call."""
        return await arun(self._store_all(calls))

    def map(self: TakesOne[A, T], arguments: Iterable[A]) -> list[Job[T]]:
        """Store a job for each value, which becomes the task's one argument, and return the jobs."""
        return self.enqueue_many(zip(arguments))

    async def amap(self: TakesOne[A, T], arguments: Iterable[A]) -> list[Job[T]]:
        """The asyncio form of `map`: store a job for each value."""
        return await self.aenqueue_many(zip(arguments))

    def _store_all(self, calls: Iterable[Sequence[Any] | Call[R]]) -> Op[list[Job[R]]]:
        transaction = yield from transaction_for(self._client, self._connection, self._on_commit)
        return (yield from store_all(self._client, self._encoded(calls), transaction))

    def _encoded(self, calls: Iterable[Sequence[Any] | Call[R]]) -> Iterator[tuple[Placement, bytes]]:
        placement, job_options, encode = self._placement, self._job_options, self.signature.encode
        simple = self._only_encodes and not placement.after
        for call in calls:
            if simple and type(call) is tuple:
                yield placement, encode(call, _NO_KEYWORDS, job_options)
                continue
            if isinstance(call, (tuple, list)):
                call = Call(self._client, *self._encode(call, _NO_KEYWORDS))
            elif not isinstance(call, Call):
                raise InvalidArguments(
                    f"enqueue_many takes tuples of arguments or prepared calls, not {type(call).__name__}. "
                    "For one argument a job, use map()."
                )
            if call.client is not self._client:
                raise InvalidArguments(f"{call!r} was prepared for another app. Enqueue it there.")
            if call.connection and call.connection.given is not (self._connection and self._connection.given):
                raise InvalidOption(
                    "In bulk, give the connection once: task.using(connection=...).enqueue_many(...)."
                )
            if self._on_commit and not call.on_commit:
                raise InvalidOption(
                    "In bulk, give on_commit once: task.using(on_commit=False).enqueue_many(...)."
                )
            if len(call.placement.after) > MAX_PARENTS:
                raise InvalidOption(
                    f"In bulk, a job can wait for at most {MAX_PARENTS} others. Use gather()."
                )
            yield call.placement, call.body

    def _check(self) -> None:
        options.check(self._placement)
        if self._needs_lane and not self._placement.lane:
            raise InvalidOption(f"{self.name} has a lane_limit, so each job needs a lane: using(lane=...).")

    def _encode(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Placement, bytes]:
        self._check()
        placement = self._placement
        if self._mode is not Mode.EXACT:
            args, kwargs = self.signature.conform(args, kwargs, self._mode)
        body = self.signature.encode(args, kwargs, self._job_options)
        # With `unique=True` the key has no label yet, and the arguments' fingerprint becomes one.
        if placement.unique and placement.unique.endswith("\t"):
            placement = structs.replace(
                placement, unique=placement.unique + fingerprint(self.signature, args, kwargs)
            )
        return placement, body


class DefinedTask(Enqueuer[P, R]):
    """A task whose function is defined in this process, unlike one from `app.task_named`."""

    def __init__(self, owner: Registry | NoApp, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())  # type: ignore[arg-type]
        self.move_to(owner, definition)

    def move_to(self, owner: Registry | NoApp, definition: Definition) -> None:
        """Become a task of the app that has this registry. It is internal."""
        self._registry = None if isinstance(owner, NoApp) else owner
        client = self._registry.client if self._registry else cast(Client, owner)
        super().__init__(
            client, definition.signature, definition.placement, needs_lane=bool(definition.lane_limit)
        )
        self.definition = definition


class Task(DefinedTask[P, R]):
    """A function that `@app.task` has made a task. Call `enqueue` to have a worker run it, or call it directly."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the task's function in this process, without storing a job."""
        return call_directly(self._registry, self.definition, args, kwargs)  # type: ignore[no-any-return]


class AsyncTask(DefinedTask[P, R]):
    """An `async def` function that `@app.task` has made a task. Enqueue it for a worker, or await it directly."""

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the task's function in this process, without storing a job."""
        return await acall_directly(self._registry, self.definition, args, kwargs)  # type: ignore[no-any-return]


class _Batched(DefinedTask[[A], T], Generic[A, R, T]):
    """A task whose items are of the type A. Its function returns R, and each item's result is T."""

    def __call__(self, items: list[A], /) -> R:
        """Run the task's function on these items in this process, without storing a job."""
        return call_directly(self._registry, self.definition, (items,), {})  # type: ignore[no-any-return]


class BatchTask(_Batched[A, R, None]):
    """A task that `@app.batch_task` has made. Items are enqueued one by one, and the function gets lists of them."""


class BatchTaskWithResults(_Batched[A, R, T]):
    """How type checkers see a `BatchTask` whose function returns a list, so that they know each item's result."""


def task_for(owner: Registry | NoApp, definition: Definition) -> DefinedTask[..., Any]:
    """Return the object that stands for a task's function."""
    kind: Any = BatchTask if definition.batch else AsyncTask if definition.is_async else Task
    return kind(owner, definition)  # type: ignore[no-any-return]
