"""What `@app.task` does."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, overload

from msgspec import Struct

from treadle.client.client import Client
from treadle.codec.signature import Signature
from treadle.engines.records import Placement, line_of
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.policy.retries import RetryPolicy
from treadle.tasks.registry import Definition, Registry, importable_module, is_async
from treadle.tasks.task import AsyncTask, Task

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_QUEUE = "default"


class TaskDecorator(Struct, frozen=True):
    client: Client
    registry: Registry
    name: str | None
    queue: str
    priority: int
    policy: RetryPolicy
    timeout: float | None
    isolate: bool

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...
    def __call__(self, function: Callable[..., Any], /) -> Any:
        if not callable(function):
            raise limits.refuse("A task", "a function (give its name as name=)", function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidOption("A task cannot be a generator: calling one runs none of its code.")
        name = limits.name("A task's name", _default_name(function) if self.name is None else self.name)
        signature, placement = Signature(name, function), Placement(line_of(self.queue, name), self.priority)
        definition = Definition(
            name, function, is_async(function), signature, placement, self.policy, self.timeout, self.isolate
        )
        self.registry.add(definition)
        self.client.signatures[name] = signature
        return (AsyncTask if definition.is_async else Task)(self.client, definition)


def _default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        raise InvalidOption(f"{function!r} has no name of its own. Give it one with name=.")
    return f"{importable_module(function)}.{function.__name__}"
