"""Makes the values of a task's dependencies, and tidies them up."""

import threading
from collections.abc import Awaitable, Callable, Generator, Hashable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import Context
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol, TypeAlias, TypeVar

from treadle.engines.forks import reset_in_child
from treadle.tasks.dependencies import Needs, Provider

T = TypeVar("T")

Values: TypeAlias = dict[Provider, Any]


class Bridge(Protocol):
    """Lets a thread use an async provider."""

    def call(self, awaitable: Awaitable[T]) -> T: ...
    def hold(self, manager: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]: ...


class Opened(list[Any]):
    """The providers that have yielded and not yet ended. Each is a generator, or else an async context manager.

    It differs from an `ExitStack` in that a provider cannot swallow an error. Otherwise an outer provider would commit
    the work of an attempt that has failed.
    """

    __slots__ = ()

    def close(self, error: BaseException | None = None) -> None:
        """End the providers, the newest first, by raising `error` at each `yield`. Raises any new error of theirs."""
        while self:
            try:
                _end(self.pop(), error)
            except BaseException as raised:
                self.close(raised)
                raise

    async def aclose(self, error: BaseException | None = None) -> None:
        """The asyncio form of `close`, for providers of both kinds."""
        while self:
            try:
                if isinstance(provider := self.pop(), GeneratorType):
                    _end(provider, error)
                elif error is None:
                    await provider.__aexit__(None, None, None)
                else:
                    await provider.__aexit__(type(error), error, error.__traceback__)
            except BaseException as raised:
                await self.aclose(raised)
                raise


def _end(generator: Generator[Any, None, None], error: BaseException | None) -> None:
    """Run the rest of a provider. Only the rare case goes through `contextmanager`, which takes nine times as long."""
    if error is not None:
        contextmanager(lambda: generator)().__exit__(type(error), error, error.__traceback__)
    for _ in generator:
        raise RuntimeError("A provider must yield only once.")


def _as_generator(manager: AbstractContextManager[T]) -> Iterator[T]:
    with manager as value:
        yield value


def _start(provider: Provider, values: Values) -> Any:
    """Call a provider. Only what it returns shows whether it is async, since a decorator may hide or change that."""
    made = provider.function(**_by_name(provider.needs, values)) if provider.needs else provider.function()
    return (
        asynccontextmanager(lambda: made)() if type(made) is AsyncGeneratorType and provider.yields else made
    )


def _open(made: Any, opened: Opened) -> Any:
    """Return what a generator or a context manager yields."""
    generator = made if type(made) is GeneratorType else _as_generator(made)
    for value in generator:
        opened.append(generator)
        return value
    raise RuntimeError("A provider that is a generator must yield its value.")


def _make(provider: Provider, values: Values, opened: Opened, bridge: Bridge | None) -> Any:
    made = _start(provider, values)
    if not provider.yields:
        return bridge.call(made) if bridge and type(made) is CoroutineType else made
    if type(made) is not GeneratorType and bridge and hasattr(made, "__aenter__"):
        made = bridge.hold(made)
    return _open(made, opened)


async def _amake(provider: Provider, values: Values, opened: Opened) -> Any:
    made = _start(provider, values)
    if not provider.yields:
        return await made if type(made) is CoroutineType else made
    if not hasattr(made, "__aenter__"):
        return _open(made, opened)
    value = await made.__aenter__()
    opened.append(made)
    return value


def _by_name(providers: dict[str, Provider], values: Values) -> dict[str, Any]:
    named = {}
    for name in providers:  # On Python 3.11, a comprehension takes twice as long.
        named[name] = values[providers[name]]
    return named


class SharedValues:
    """The values that outlast an attempt. Each is made once, however many jobs ask at the same time.

    If a provider raises, the jobs that were waiting for it get its error, and the next job tries again.
    """

    def __init__(self, bridge: Bridge | None = None) -> None:
        self._bridge = bridge
        self._forget()
        reset_in_child(self, SharedValues._forget)

    def _forget(self) -> None:
        self._futures: dict[Hashable, Future[Any]] = {}
        self._stack = ExitStack()

    def get(self, provider: Provider, values: Values) -> Any:
        """Return a provider's value. `values` has those of its own dependencies."""
        return self._future_of(provider, values, lambda load: load()).result()

    async def aget(self, provider: Provider, values: Values) -> Any:
        """The asyncio form of `get`. The value is made on a thread, since loading a model would block the loop."""
        import asyncio

        future = self._future_of(
            provider, values, lambda load: threading.Thread(target=load, daemon=True).start()
        )
        return future.result() if future.done() else await asyncio.wrap_future(future)

    def _future_of(
        self, provider: Provider, values: Values, start: Callable[[Callable[[], None]], None]
    ) -> Future[Any]:
        if (future := self._futures.get(provider.key)) is None:
            new: Future[Any] = Future()
            new.set_running_or_notify_cancel()  # Now a job that stops waiting cannot cancel it for the others.
            if (future := self._futures.setdefault(provider.key, new)) is new:
                start(lambda: self._load(provider, values, new))
        return future

    def _load(self, provider: Provider, values: Values, future: Future[Any]) -> None:
        # The value belongs to no one job, so its provider runs in a context of its own.
        context, own = Context(), Opened()
        try:
            value = context.run(_make, provider, values, own, self._bridge)
        except BaseException as error:
            del self._futures[provider.key]
            future.set_exception(error)
        else:
            self._stack.callback(context.run, own.close)
            future.set_result(value)

    def close(self) -> None:
        """Tidy the values up, the newest first."""
        self._stack.close()


class Supplier:
    """Fills in the dependencies of an app's tasks.

    `shared` has the values of each lifetime that is longer than a call. Without a worker, that is only the process's.
    """

    def __init__(
        self, overrides: dict[Any, Any], shared: dict[str, SharedValues], bridge: Bridge | None = None
    ) -> None:
        self._overrides = overrides
        self._shared = shared
        self._bridge = bridge

    def values(self, needs: Needs, opened: Opened) -> dict[str, Any]:
        """Return the value of each parameter that has a provider. Closing `opened` tidies up those of this call."""
        if self._overrides:
            needs = needs.with_overrides(self._overrides)
        values: Values = {}
        for provider in needs.in_order:
            shared = self._shared.get(provider.lifetime)
            values[provider] = (
                shared.get(provider, values) if shared else _make(provider, values, opened, self._bridge)
            )
        return _by_name(needs.by_parameter, values)

    async def avalues(self, needs: Needs, opened: Opened) -> dict[str, Any]:
        """The asyncio form of `values`."""
        if self._overrides:
            needs = needs.with_overrides(self._overrides)
        values: Values = {}
        for provider in needs.in_order:
            shared = self._shared.get(provider.lifetime)
            values[provider] = await (
                shared.aget(provider, values) if shared else _amake(provider, values, opened)
            )
        return _by_name(needs.by_parameter, values)
