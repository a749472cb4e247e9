"""Operations, written once for blocking and asyncio callers.

An operation is a generator. It yields each step that has to wait, and is sent the step's value or
thrown its error. `run` and `arun` drive it.
"""

import functools
import inspect
import keyword
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, get_args

from msgspec import Struct

from treadle.model.errors import StoreUnavailable
from treadle.model.interrupts import pass_on_interrupt

T = TypeVar("T")
P = ParamSpec("P")

waiting_since: ContextVar[float | None] = ContextVar("waiting_since", default=None)
"""When the current call began, if it was queued behind others. The store's timeout counts from then."""

on_shared_thread: ContextVar[bool] = ContextVar("on_shared_thread", default=False)
"""Whether this thread belongs to an event loop's default executor, which the application uses too."""


class Step(Protocol):
    """Something that an operation waits for, in a blocking form and an asyncio form."""

    def run(self) -> Any: ...
    async def arun(self) -> Any: ...


class Request(Struct, gc=False):
    """A step that can send its request to a server before it waits for the reply."""

    def send(self) -> None:
        """Send the request now. Any error is kept for `run` to raise."""
        raise NotImplementedError


Op: TypeAlias = Generator[Step, Any, T]


def start(op: Op[T]) -> Callable[[], T]:
    """Begin an operation that has at least one step. Returns a function that finishes it and gives its value.

    If the first step is a request, a server works on it while the caller does something else.
    """
    step = next(op)
    if isinstance(step, Request):
        step.send()
    return functools.partial(run, op, step)


def run(op: Op[T], step: Step | None = None) -> T:
    """Carry out an operation on this thread, and return its value. If it has begun, give its pending `step`."""
    try:
        step = step or next(op)
        while True:
            try:
                value = step.run()
            except BaseException as error:
                step = op.throw(error)
            else:
                step = op.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def arun(op: Op[T]) -> T:
    """Carry out an operation without blocking the event loop, and return its value."""
    try:
        step = next(op)
        while True:
            try:
                value = await step.arun()
            except BaseException as error:
                step = op.throw(error)
            else:
                step = op.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def twins(operation: Callable[P, Op[T]]) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """Make an operation's blocking and asyncio forms: `get, aget = twins(_get)`."""

    @functools.wraps(operation)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(*args, **kwargs))

    @functools.wraps(operation)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(operation(*args, **kwargs))

    _set_name_and_signature(blocking, operation, "")
    _set_name_and_signature(awaitable, operation, "a")
    return blocking, awaitable


def _set_name_and_signature(twin: Any, operation: Callable[..., Any], prefix: str) -> None:
    """Give a twin the name and the return type that `help` and editors should show."""
    name = prefix + operation.__name__.lstrip("_")
    # The twin of `wait` cannot be called `await`.
    twin.__name__ = f"{name}_" if keyword.iskeyword(name) else name
    twin.__qualname__ = operation.__qualname__.removesuffix(operation.__name__) + twin.__name__
    signature = inspect.signature(operation)
    returns = signature.return_annotation
    if isinstance(returns, str):
        returns = returns.removeprefix("Op[").removesuffix("]")
    elif arguments := get_args(returns):
        returns = None if arguments[-1] is type(None) else arguments[-1]
    twin.__signature__ = signature.replace(return_annotation=returns)
    twin.__annotations__ = {**operation.__annotations__, "return": returns}


class TryLater(StoreUnavailable):
    """Raised on a shared thread in place of a long wait, so that the application can use the thread meanwhile."""

    def __init__(self, seconds: float) -> None:
        super().__init__("The store is locked.")
        self.seconds = seconds


class Blocking:
    """A step that calls a blocking function. For an asyncio caller, the function runs on a thread.

    It is called again after `TryLater`, so it may make only one write that is unsafe to repeat, which must come last.
    """

    __slots__ = ("_args", "_function")

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function = function
        self._args = args

    def run(self) -> Any:
        return self._function(*self._args)

    async def arun(self) -> Any:
        import asyncio

        loop, began = asyncio.get_running_loop(), waiting_since.get() or time.monotonic()
        context = Context()
        # All of the loop's threads may be busy, and the wait for one counts towards the timeout.
        context.run(waiting_since.set, began)
        context.run(on_shared_thread.set, True)
        while True:
            try:
                return await loop.run_in_executor(None, context.run, self._function, *self._args)
            except TryLater as later:
                pause = later.seconds
            await asyncio.sleep(pause)


class Sleep:
    """A step that waits for a fixed time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def run(self) -> None:
        time.sleep(self._seconds)

    async def arun(self) -> None:
        import asyncio

        await asyncio.sleep(self._seconds)


class Alarm:
    """A step that waits until any thread rings it, or `timeout` passes. It gives True if it was rung.

    A ring that comes before the wait is not lost. Each wait makes its own lock, so an alarm that was made before
    gevent patched the process still works after.
    """

    def __init__(self, timeout: float = 1) -> None:
        self.timeout = timeout
        self._rung = False
        self._wake: Callable[[], object] | None = None

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            try:
                if wake := self._wake:
                    wake()
            except RuntimeError as error:  # It was rung twice at once, or the waiter's loop has closed.
                pass_on_interrupt(error)

    def run(self) -> bool:
        if not self._rung:
            lock = threading.Lock()
            lock.acquire()
            self._wake = lock.release
            if not self._rung:
                lock.acquire(timeout=max(self.timeout, 0))
        return self._was_rung()

    async def arun(self) -> bool:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        timer = loop.call_later(self.timeout, woken.set)
        try:
            self._wake = lambda: loop.call_soon_threadsafe(woken.set)
            if not self._rung:
                await woken.wait()
            return self._was_rung()
        finally:
            self._wake = None
            timer.cancel()

    def _was_rung(self) -> bool:
        self._wake = None
        if self._rung:
            self._rung = False
            return True
        return False
