"""What `@app.task` and `@app.batch_task` do."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypedDict, TypeVar, overload

from treadle.client.client import Client
from treadle.codec.annotations import signature_of
from treadle.codec.signature import ItemSignature, Signature
from treadle.engines.records import BUILT_IN_TASKS, MAX_BATCH_JOBS, Placement, line_of
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration
from treadle.policy.backoff import DEFAULT_BACKOFF, Backoff
from treadle.policy.retries import RetryOn, RetryPolicy
from treadle.policy.throttling import Limit
from treadle.tasks.registry import Batching, Definition, Registry, importable_name, is_async, module_of
from treadle.tasks.task import AsyncTask, BatchTask, BatchTaskWithResults, Task
from treadle.tasks.workflows import DEFAULT_QUEUE

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")


class TaskOptions(TypedDict, total=False):
    """The options of `@app.task`.

    By default a task is named `module.function`, uses the queue "default", and has three retries and no timeout.
    """

    name: str | None
    queue: str
    priority: int
    retries: int
    backoff: Backoff
    retry_on: RetryOn
    timeout: Duration | None
    isolate: bool
    limit: Limit | None
    lane_limit: Limit | None


class _Declaration:
    """What both decorators share: checking the options, and registering a function as a task."""

    def __init__(self, client: Client, registry: Registry, options: TaskOptions) -> None:
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            raise InvalidOption(
                f"A task has no option {min(unknown)!r}. It takes: {', '.join(TaskOptions.__annotations__)}."
            )
        self._client = client
        self._registry = registry
        self._options = options
        self._queue = limits.name("queue", options.get("queue", DEFAULT_QUEUE))
        self._priority = limits.priority(options.get("priority", 0))
        self._policy = RetryPolicy(
            options.get("retries", 3),
            options.get("backoff", DEFAULT_BACKOFF),
            options.get("retry_on", BaseException),
        )
        timeout, limit, lane_limit = options.get("timeout"), options.get("limit"), options.get("lane_limit")
        self._timeout = None if timeout is None else limits.seconds("timeout", timeout, positive=True)
        for option, value in (("limit", limit), ("lane_limit", lane_limit)):
            if not isinstance(value, Limit | None):
                raise limits.refuse(option, "a treadle.Limit", value)
        if limit and limit.ordered:
            raise InvalidOption("Only a lane can be ordered. Use lane_limit=, and give the jobs a lane.")

    def _define(self, function: Callable[..., Any], batch: Batching | None = None) -> Definition:
        if not callable(function):
            raise limits.refuse("A task", "a function (give its name as name=)", function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidOption("A task cannot be a generator: calling one runs none of its code.")
        if _is_unbound_method(function):
            raise InvalidOption(
                f"{function.__qualname__} is a method, and a job has no instance to call it on. Make the task "
                "a function that takes an id and looks the object up, or pass a bound method to app.task()."
            )
        options, given = self._options, self._options.get("name")
        name = limits.name("A task's name", default_name(function) if given is None else given)
        if name in BUILT_IN_TASKS:
            raise InvalidOption(f"The task name {name!r} is Treadle's own.")
        signature = (ItemSignature if batch else Signature)(name, function)
        if batch and len(signature.python.parameters) != 1:
            raise InvalidOption(f"The batch task {name} must take one argument: the list of items.")
        definition = Definition(
            name,
            function,
            is_async(function),
            signature,
            Placement(line_of(self._queue, name), self._priority),
            self._policy,
            self._timeout,
            options.get("isolate", False),
            options.get("limit"),
            options.get("lane_limit"),
            batch,
        )
        self._registry.add(definition)
        self._client.signatures[name] = signature
        return definition


class TaskDecorator(_Declaration):
    """The decorator that `app.task(...)` returns."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...
    def __call__(self, function: Callable[..., Any], /) -> Any:
        definition = self._define(function)
        return (AsyncTask if definition.is_async else Task)(self._client, definition)


class BatchDecorator(_Declaration):
    """The decorator that `app.batch_task(...)` returns."""

    def __init__(
        self, client: Client, registry: Registry, options: TaskOptions, size: int, every: Duration
    ) -> None:
        super().__init__(client, registry, options)
        if options.get("isolate") or options.get("lane_limit"):
            raise InvalidOption("A batch task cannot have isolate= or lane_limit=: a batch mixes many jobs.")
        self._batch = Batching(limits.whole("size", size, 1, MAX_BATCH_JOBS), limits.seconds("every", every))

    @overload
    def __call__(self, function: Callable[[list[A]], list[R]], /) -> BatchTaskWithResults[A, list[R], R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[[list[A]], Coroutine[Any, Any, list[R]]], /
    ) -> BatchTaskWithResults[A, Coroutine[Any, Any, list[R]], R]: ...
    @overload
    def __call__(self, function: Callable[[list[A]], R], /) -> BatchTask[A, R]: ...
    def __call__(self, function: Callable[..., Any], /) -> Any:
        return BatchTask(self._client, self._define(function, self._batch))


def _is_unbound_method(function: Callable[..., Any]) -> bool:
    if not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    in_class = bool(owner) and not owner.endswith("<locals>")
    return in_class and next(iter(signature_of(function).parameters), None) == "self"


def default_name(function: Callable[..., Any]) -> str:
    """Return `module.function`, with the module named as a worker would import it."""
    if not hasattr(function, "__name__"):
        raise InvalidOption(f"{function!r} has no name of its own. Give it one with name=.")
    return f"{importable_name(module_of(function))}.{function.__name__}"
