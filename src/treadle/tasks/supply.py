"""Makes the values of a task's dependencies, and tidies them up."""

import threading
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from contextvars import Context
from typing import Any, Protocol, TypeAlias, TypeVar

from treadle.codec.signature import Arguments, Signature
from treadle.engines.forks import reset_in_child
from treadle.tasks.dependencies import Needs, Provider

T = TypeVar("T")

Values: TypeAlias = dict[Provider, Any]


class Bridge(Protocol):
    """Lets a thread use an async provider."""

    def call(self, awaitable: Awaitable[T]) -> T: ...
    def hold(self, manager: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]: ...


def _make(provider: Provider, values: Values, stack: ExitStack, bridge: Bridge | None) -> Any:
    made = provider.start(**_arguments(provider, values)) if provider.needs else provider.start()
    if provider.is_async:
        assert bridge
        made = bridge.hold(made) if provider.yields else bridge.call(made)
    return stack.enter_context(made) if provider.yields else made


async def _amake(provider: Provider, values: Values, stack: AsyncExitStack) -> Any:
    made = provider.start(**_arguments(provider, values)) if provider.needs else provider.start()
    if provider.is_async:
        return await (stack.enter_async_context(made) if provider.yields else made)
    return stack.enter_context(made) if provider.yields else made


def _arguments(provider: Provider, values: Values) -> dict[str, Any]:
    return {name: values[needed] for name, needed in provider.needs.items()}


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
        context, own = Context(), ExitStack()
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

    def values(self, needs: Needs, stack: ExitStack) -> dict[str, Any]:
        """Return the value of each parameter that has a provider. Closing `stack` tidies up those of this call."""
        needs, values = self._overridden(needs), Values()
        for provider in needs.in_order:
            shared = self._shared.get(provider.lifetime)
            values[provider] = (
                shared.get(provider, values) if shared else _make(provider, values, stack, self._bridge)
            )
        return {name: values[provider] for name, provider in needs.by_parameter.items()}

    async def avalues(self, needs: Needs, stack: AsyncExitStack) -> dict[str, Any]:
        """The asyncio form of `values`."""
        needs, values = self._overridden(needs), Values()
        for provider in needs.in_order:
            shared = self._shared.get(provider.lifetime)
            values[provider] = await (
                shared.aget(provider, values) if shared else _amake(provider, values, stack)
            )
        return {name: values[provider] for name, provider in needs.by_parameter.items()}

    def _overridden(self, needs: Needs) -> Needs:
        return Needs(needs.function, self._overrides, needs.given) if self._overrides else needs


def with_values(
    signature: Signature, args: Sequence[Any], kwargs: dict[str, Any], values: dict[str, Any]
) -> Arguments:
    """Add dependencies to a job's arguments. One that stands before a positional argument has to be positional too."""
    args = list(args)
    for position, name in enumerate(signature.positional):
        if position >= len(args):
            break
        if name in values:
            args.insert(position, values.pop(name))
    return args, kwargs | values
