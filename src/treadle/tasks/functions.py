"""Tells what kind of function a user has given as a task, a hook or a provider."""

import inspect
from collections.abc import Callable, Hashable
from contextlib import asynccontextmanager, contextmanager
from typing import Any


def is_async(function: Callable[..., Any]) -> bool:
    return _is(inspect.iscoroutinefunction, function)


def is_generator(function: Callable[..., Any]) -> bool:
    """Whether calling it gives a generator, sync or async."""
    return _is(inspect.isgeneratorfunction, function) or _is(inspect.isasyncgenfunction, function)


def as_context(function: Callable[..., Any]) -> tuple[Callable[..., Any], bool]:
    """Make a generator function give a context manager, unless a decorator has. Also returns whether it is async."""
    awaited = _is(inspect.isasyncgenfunction, inspect.unwrap(function))
    if not is_generator(function):
        return function, awaited
    return asynccontextmanager(function) if awaited else contextmanager(function), awaited


def _is(test: Callable[[object], bool], function: Callable[..., Any]) -> bool:
    return test(function) or test(type(function).__call__)


def module_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__module__", None) or "__main__"


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


def identity_of(function: Callable[..., Any]) -> Hashable:
    """Return a key for a callable. Bound methods are equal without being identical, and some objects have no hash."""
    return function if inspect.isroutine(function) else id(function)
