"""A function with the options that it was declared with, from which a task's definition is made."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from msgspec import Struct

from treadle.codec.annotations import signature_of
from treadle.codec.signature import ItemSignature, Signature
from treadle.engines.records import BUILT_IN_TASKS, Placement, line_of
from treadle.model import limits
from treadle.model.celery_spellings import OPTIONS
from treadle.model.errors import InvalidOption
from treadle.model.limits import Duration
from treadle.policy.backoff import DEFAULT_BACKOFF, Backoff
from treadle.policy.retries import RetryOn, RetryPolicy
from treadle.policy.throttling import Limit
from treadle.tasks.dependencies import Needs, has_postponed_depends
from treadle.tasks.functions import is_async, is_generator, module_of
from treadle.tasks.places import Place
from treadle.tasks.registry import Batching, Definition, importable_name
from treadle.tasks.workflows import DEFAULT_QUEUE


class SharedOptions(TypedDict, total=False):
    """The options of `@app.task` that an `App` or a `Tasks` can give defaults for."""

    queue: str
    priority: int
    retries: int
    backoff: Backoff
    retry_on: RetryOn
    timeout: Duration | None
    isolate: bool
    limit: Limit | None
    lane_limit: Limit | None


class TaskOptions(SharedOptions, total=False):
    """The options of `@app.task`.

    By default a task is named `module.function`, uses the queue "default", and has three retries and no timeout.
    """

    name: str | None
    aliases: Iterable[str]
    redact: Iterable[str]


class Settings(Struct, frozen=True):
    """`SharedOptions` that have been checked, with the usual value for each that was left out."""

    queue: str
    priority: int
    policy: RetryPolicy
    timeout: float | None

    @classmethod
    def checked(cls, options: Mapping[str, Any], owner: str, known: type = SharedOptions) -> "Settings":
        """Check the options that were given to `owner`, which takes those of the TypedDict `known`."""
        if unknown := min(options.keys() - known.__annotations__.keys(), default=None):
            advice = OPTIONS.get(unknown) or f"It takes: {', '.join(known.__annotations__)}."
            raise InvalidOption(f"{owner} has no option {unknown!r}. {advice}")
        for option in ("limit", "lane_limit"):
            if not isinstance(options.get(option), Limit | None):
                raise limits.refuse(option, "a treadle.Limit", options[option])
        if (limit := options.get("limit")) and limit.ordered:
            raise InvalidOption("Only a lane can be ordered. Use lane_limit=, and give the jobs a lane.")
        timeout = options.get("timeout")
        return cls(
            limits.name("queue", options.get("queue", DEFAULT_QUEUE)),
            limits.priority(options.get("priority", 0)),
            RetryPolicy(
                options.get("retries", 3),
                options.get("backoff", DEFAULT_BACKOFF),
                options.get("retry_on", BaseException),
            ),
            None if timeout is None else limits.seconds("timeout", timeout, positive=True),
        )


class Declaration:
    """What a task's decorator has been given. Its definition also depends on the defaults of its app."""

    def __init__(self, function: Callable[..., Any], options: TaskOptions, batch: Batching | None) -> None:
        _check_function(function)
        given = options.get("name")
        self.name = _checked_name(default_name(function) if given is None else given)
        self._aliases = tuple(map(_checked_name, _listed(options.get("aliases", ()))))
        self._function = function
        self._options = options
        self._batch = batch
        self.place = Place.of(function)
        needs = Needs(function)
        self._signature = (ItemSignature if batch else Signature)(
            self.name, function, lambda: needs.by_parameter, _listed(options.get("redact", ()))
        )
        # A name in an annotation may be defined later. Otherwise any mistake can be reported at once.
        is_postponed = any(map(has_postponed_depends, signature_of(function).parameters.values()))
        is_readable = not (is_postponed or self._signature.unresolved)
        self._needs = None if is_readable and not needs.by_parameter else needs
        parameters = self._signature.python.parameters if batch and is_readable else None
        if parameters is not None and len(parameters) != 1:
            raise InvalidOption(f"The batch task {self.name} must take one argument: the list of items.")

    def define(self, defaults: SharedOptions) -> Definition:
        options: dict[str, Any] = {**defaults, **self._options}
        if self._batch:  # A batch mixes many jobs, so these defaults cannot apply to it.
            options |= {"isolate": False, "lane_limit": None}
        settings = Settings.checked(options, "A task", TaskOptions)
        return Definition(
            self.name,
            self._function,
            is_async(self._function),
            self._signature,
            Placement(line_of(settings.queue, self.name), settings.priority),
            settings.policy,
            settings.timeout,
            options.get("isolate", False),
            options.get("limit"),
            options.get("lane_limit"),
            self._batch,
            aliases=self._aliases,
            needs=self._needs,
            place=self.place,
        )


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _checked_name(name: str) -> str:
    if limits.name("A task's name", name) in BUILT_IN_TASKS:
        raise InvalidOption(f"The task name {name!r} is Treadle's own.")
    return name


def _check_function(function: Callable[..., Any]) -> None:
    if not callable(function):
        raise limits.refuse("A task", "a function (give its name as name=)", function)
    if is_generator(function):
        raise InvalidOption("A task cannot be a generator: calling one runs none of its code.")
    if _is_unbound_method(function):
        raise InvalidOption(
            f"{function.__qualname__} is a method, and a job has no instance to call it on. Make the task "
            "a function that takes an id and looks the object up, or pass a bound method to app.task()."
        )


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
