"""`Depends`: parameters whose values come from providers in the worker, and are not stored with a job.

This module reads what a task needs. `supply.py` makes the values.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterator, Mapping
from inspect import Parameter
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin, overload

from msgspec import Struct

from treadle.codec.annotations import Annotations
from treadle.codec.wrappers import as_called
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.lazy import lazy
from treadle.tasks.functions import identity_of, is_async, is_generator, name_of

T = TypeVar("T")

Scope: TypeAlias = Literal["attempt", "process"]
Overrides: TypeAlias = Mapping[Hashable, Callable[..., Any]]


class Dependency(Struct, frozen=True):
    """What `Depends` really returns: it marks a parameter, and names its provider."""

    provider: Callable[..., Any]
    scope: Scope = "attempt"
    is_shared: bool = True  # Whether the parameters that name this provider get one value between them.


@overload
def Depends(provider: type[T], *, scope: Scope = "attempt") -> T: ...
@overload
def Depends(provider: Callable[..., Iterator[T]], *, scope: Scope = "attempt") -> T: ...
@overload
def Depends(provider: Callable[..., AsyncIterator[T]], *, scope: Scope = "attempt") -> T: ...
@overload
def Depends(provider: Callable[..., Awaitable[T]], *, scope: Scope = "attempt") -> T: ...
@overload
def Depends(provider: Callable[..., T], *, scope: Scope = "attempt") -> T: ...
def Depends(provider: Callable[..., Any], *, scope: Scope = "attempt") -> Any:
    """Use this as a parameter's default, to have the worker fill it with what `provider` returns or yields.

    The provider runs for each attempt, or with `scope="process"` once, when a job first needs it.
    """
    if not callable(provider):
        raise limits.refuse("A provider", "a function, as in Depends(open_session) with no call", provider)
    limits.one_of("scope", scope, get_args(Scope))
    return Dependency(provider, scope)


class Provider:
    """A provider with the providers of its own parameters. Those with the same `key` give one value.

    The value of a process's provider lasts only as long as the worker if it has to be tidied up, or may belong to the
    worker's event loop.
    """

    def __init__(
        self, function: Callable[..., Any], dependency: Dependency, needs: dict[str, "Provider"]
    ) -> None:
        self.function = function
        self.needs = needs
        scope, inner = dependency.scope, inspect.unwrap(function)
        identity = identity_of(function) if dependency.is_shared else object()
        self.key: Hashable = (identity, scope, *(provider.key for provider in needs.values()))
        self.yields = is_generator(function) or is_generator(inner)
        lifetimes = {provider.lifetime for provider in needs.values()}
        if scope == "process" and "attempt" in lifetimes:
            raise InvalidOption(
                f'{name_of(function)} has scope="process", so its own dependencies need that too.'
            )
        is_tied = scope == "process" and (
            self.yields or is_async(function) or is_async(inner) or "worker" in lifetimes
        )
        self.lifetime: Scope | Literal["worker"] = "worker" if is_tied else scope


class Needs:
    """The providers of one task's parameters. `in_order` has them all, each after those that it depends on.

    The parameters that a direct call has `given` values for are left out.
    """

    def __init__(
        self, function: Callable[..., Any], overrides: Overrides | None = None, given: Collection[str] = ()
    ) -> None:
        self._function = function
        self._given = given
        self._by_key: dict[Hashable, Provider] = {}
        self._overrides = overrides or {}

    @lazy
    def by_parameter(self) -> dict[str, Provider]:
        """The providers that the task names itself. They are read at first use, like any other annotation."""
        return self._providers_of(self._function, ())

    @lazy
    def in_order(self) -> list[Provider]:
        return list(self._by_key.values()) if self.by_parameter else []

    def with_overrides(self, overrides: Overrides) -> "Needs":
        return Needs(self._function, overrides, self._given)

    def _providers_of(self, function: Callable[..., Any], users: tuple[object, ...]) -> dict[str, Provider]:
        try:
            annotations = Annotations(function)
        except ValueError:  # Some built-in functions have no signature.
            return {}
        # A task's decorators are left for its first use, since reading their source takes a while.
        signature = as_called(function, annotations.signature) if users else annotations.signature
        providers = {}
        for name, parameter in signature.parameters.items():
            if not users and name in self._given:
                continue
            subject = f"The parameter {name!r} of {name_of(function)}"
            if dependency := _dependency_of(parameter, annotations.parameter(name), subject):
                providers[name] = self._provider_for(dependency, users)
            elif users and _is_required(parameter):
                raise InvalidOption(
                    f"{subject} needs a default or a Depends, since a provider gets no arguments."
                )
        return providers

    def _provider_for(self, dependency: Dependency, users: tuple[object, ...]) -> Provider:
        function = self._overrides.get(identity_of(dependency.provider), dependency.provider)
        if function in users:  # A replacement may depend on the provider that it replaces.
            function = dependency.provider
        if function in users:
            raise InvalidOption(f"The provider {name_of(function)} depends on itself.")
        provider = Provider(function, dependency, self._providers_of(function, (*users, function)))
        return self._by_key.setdefault(provider.key, provider)


def _dependency_of(parameter: Parameter, hint: Any, subject: str) -> Dependency | None:
    """Return the dependency that a parameter's default or annotation names. FastAPI's `Depends` counts as ours."""
    hint, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    for mark in (parameter.default, *reversed(notes)):
        if type(mark).__module__ == "fastapi.params":
            if not hasattr(mark, "dependency"):
                raise InvalidOption(
                    f"{subject} is a FastAPI {type(mark).__name__}, but a job has no request."
                )
            return Dependency(mark.dependency or hint, is_shared=mark.use_cache)
        if isinstance(mark, Dependency):
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                raise InvalidOption(f"{subject} has a Depends, so it cannot be positional-only.")
            return mark
    if has_postponed_depends(parameter):
        raise InvalidOption(
            f"{subject} has a Depends that cannot be evaluated. Define its provider at the top level."
        )
    return None


def has_postponed_depends(parameter: Parameter) -> bool:
    return isinstance(parameter.annotation, str) and "Depends(" in parameter.annotation


def _is_required(parameter: Parameter) -> bool:
    is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return parameter.default is Parameter.empty and not is_variadic
