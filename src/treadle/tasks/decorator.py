"""The decorators `task` and `batch_task`, which an `App` and a `Tasks` both have."""

from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from treadle.engines.records import MAX_BATCH_JOBS
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration
from treadle.tasks.declaration import Declaration, Settings, TaskOptions
from treadle.tasks.registry import Batching
from treadle.tasks.task import AsyncTask, BatchTask, BatchTaskWithResults, Task

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")


class TaskDecorator:
    """The decorator that `app.task(...)` returns."""

    def __init__(self, declare: Callable[[Declaration], object], options: TaskOptions) -> None:
        Settings.checked(options, "A task", TaskOptions)
        self._declare = declare
        self._options = options

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...
    def __call__(self, function: Callable[..., Any], /) -> Any:
        return self._declare(Declaration(function, self._options, None))


class BatchDecorator:
    """The decorator that `app.batch_task(...)` returns."""

    def __init__(
        self, declare: Callable[[Declaration], object], options: TaskOptions, size: int, every: Duration
    ) -> None:
        Settings.checked(options, "A task", TaskOptions)
        if options.get("isolate") or options.get("lane_limit"):
            raise InvalidOption("A batch task cannot have isolate= or lane_limit=: a batch mixes many jobs.")
        self._declare = declare
        self._options = options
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
        return self._declare(Declaration(function, self._options, self._batch))


class Decorators:
    """The base of the classes that tasks are declared on."""

    def _declare(self, declaration: Declaration) -> object:
        """Take in a new task, and return the object that is to stand for its function."""
        raise NotImplementedError

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Make a function a task, so that calls of it can be enqueued. Use it as `@app.task` or `@app.task(...)`.

        By default the task is named `module.function`, uses the queue "default", and has three retries and no
        timeout. With `isolate=True` each job runs in a child process, which a timeout kills.
        """
        decorator = TaskDecorator(self._declare, options)
        return decorator if function is None else decorator(function)

    @overload
    def batch_task(  # type: ignore[overload-overlap]
        self, function: Callable[[list[A]], list[R]], /
    ) -> BatchTaskWithResults[A, list[R], R]: ...
    @overload
    def batch_task(  # type: ignore[overload-overlap]
        self, function: Callable[[list[A]], Coroutine[Any, Any, list[R]]], /
    ) -> BatchTaskWithResults[A, Coroutine[Any, Any, list[R]], R]: ...
    @overload
    def batch_task(self, function: Callable[[list[A]], R], /) -> BatchTask[A, R]: ...
    @overload
    def batch_task(
        self, /, *, size: int = ..., every: Duration = ..., **options: Unpack[TaskOptions]
    ) -> BatchDecorator: ...
    def batch_task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        size: int = 500,
        every: Duration = 1.0,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Make a task that gets up to `size` items in one call. No item waits longer than `every` for a call.

        If the function returns a list, each item gets its own result from it, and an exception there fails that item.
        """
        decorator = BatchDecorator(self._declare, options, size, every)
        return decorator if function is None else decorator(function)
