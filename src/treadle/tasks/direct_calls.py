"""Runs a task's function in the caller's own process, with a stand-in for its job and with its dependencies."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    closing,
    contextmanager,
)
from typing import Any, TypeVar

from treadle.codec.signature import Arguments
from treadle.engines.records import Details
from treadle.model.lazy import lazy
from treadle.tasks.context import CurrentJob, current, running_job
from treadle.tasks.dependencies import Needs
from treadle.tasks.registry import Definition, Registry
from treadle.tasks.sending import inherited_tags
from treadle.tasks.supply import Opened, Supplier

T = TypeVar("T")


def call_directly(registry: Registry | None, task: Definition, args: Any, kwargs: dict[str, Any]) -> Any:
    with _stand_in(task, (args, kwargs)), ExitStack() as stack:
        if task.needs:
            opened, supplier = Opened(), _supplier(registry, stack.enter_context(closing(_OwnLoop())))
            stack.push(lambda kind, error, traceback: opened.close(error))
            needs, complete = _unmet(task, task.needs, args, kwargs)
            args, kwargs = complete(supplier.values(needs, opened))
        return task.function(*args, **kwargs)


async def acall_directly(
    registry: Registry | None, task: Definition, args: Any, kwargs: dict[str, Any]
) -> Any:
    with _stand_in(task, (args, kwargs)):
        async with AsyncExitStack() as stack:
            if task.needs:
                opened, supplier = Opened(), _supplier(registry)
                stack.push_async_exit(lambda kind, error, traceback: opened.aclose(error))
                needs, complete = _unmet(task, task.needs, args, kwargs)
                args, kwargs = complete(await supplier.avalues(needs, opened))
            return await task.function(*args, **kwargs)


@contextmanager
def _stand_in(task: Definition, arguments: Arguments) -> Iterator[None]:
    """Give the call a current job, which stores nothing but passes tags on."""
    details = Details(tags=list(tags)) if (tags := inherited_tags()) else None
    job = CurrentJob(0, task.placement.line, details=details, arguments=arguments, caller=running_job())
    token = current.set(job)
    try:
        yield
    finally:
        current.reset(token)


def _unmet(
    task: Definition, needs: Needs, args: Any, kwargs: dict[str, Any]
) -> tuple[Needs, Callable[[dict[str, Any]], Arguments]]:
    """Return the needs that the caller has given no values for, and a function that adds their values to the call.

    Positional arguments mean what they would to `enqueue`, unless there are too many for that.
    """
    signature, given = task.signature, kwargs.keys() & needs.by_parameter
    try:
        signature.python.bind_partial(*args)
    except TypeError:
        given = signature.whole.bind_partial(*args, **kwargs).arguments.keys() & needs.by_parameter
        return Needs(task.function, given=given), lambda values: (args, kwargs | values)
    stored = {name: value for name, value in kwargs.items() if name not in given}
    own = {name: kwargs[name] for name in given}
    return Needs(task.function, given=given) if given else needs, lambda values: signature.inject(
        args, stored, values | own
    )


def _supplier(registry: Registry | None, loop: "_OwnLoop | None" = None) -> Supplier:
    """A task of a `Tasks` that no app has added yet has no registry, and so keeps no values."""
    if registry is None:
        return Supplier({}, {}, loop)
    return Supplier(registry.overrides, {"process": registry.process_values}, loop)


class _OwnLoop:
    """The `Bridge` of a direct call. Its event loop starts when an async provider needs it."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.close = self._stack.close

    @lazy
    def _runner(self) -> Any:
        import asyncio

        return self._stack.enter_context(asyncio.Runner())

    def call(self, awaitable: Awaitable[T]) -> T:
        return self._runner.run(awaitable)  # type: ignore[no-any-return]

    def hold(self, manager: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]:
        return _Held(self._runner, manager)


class _Held(AbstractContextManager[T]):
    def __init__(self, runner: Any, manager: AbstractAsyncContextManager[T]) -> None:
        self._runner = runner
        self._manager = manager

    def __enter__(self) -> T:
        return self._runner.run(self._manager.__aenter__())  # type: ignore[no-any-return]

    def __exit__(self, *error: Any) -> None:
        self._runner.run(self._manager.__aexit__(*error))
