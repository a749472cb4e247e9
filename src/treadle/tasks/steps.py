"""Durable steps: values that are saved with a job, so that a later attempt need not make them again."""

import inspect
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from treadle.codec.models import Model
from treadle.codec.signature import Signature
from treadle.codec.values import Codec
from treadle.engines.ops import Op
from treadle.model import limits
from treadle.model.errors import InvalidOption

P = ParamSpec("P")
R = TypeVar("R")

MAX_STEPS = 10_000
CLOCK_ERROR = 0.003  # A sleep with no more than this many seconds left is over.

Deferrer: TypeAlias = Callable[[Op[None]], bool]
"""Takes the saving of a step. It keeps that for a commit and returns True, if the step wrote in an open transaction."""

transaction_watchers: list[Callable[[], AbstractContextManager[Deferrer]]] = []
"""An integration that can see users' transactions adds a context here, in which every plain step's function runs."""


@contextmanager
def watching_transactions() -> Iterator[list[Deferrer]]:
    with ExitStack() as stack:
        yield [stack.enter_context(watcher()) for watcher in transaction_watchers]


_running_step: ContextVar[str | None] = ContextVar("running_step", default=None)


@contextmanager
def inside_step(name: str) -> Iterator[None]:
    """The context in which a step's function runs."""
    token = _running_step.set(name)
    try:
        yield
    finally:
        _running_step.reset(token)


def is_inside_step() -> bool:
    return _running_step.get() is not None


def refuse_inside_step(call: str) -> None:
    """Refuse a call that counts its uses. A replay skips a saved step, and so would count differently."""
    if (step := _running_step.get()) is not None:
        raise InvalidOption(
            f"{call} cannot be used inside the step {step!r}. Call it before or after the step."
        )


def may_write(sql: str) -> bool:
    """Whether a watcher should take this SQL statement for a write."""
    is_read = re.match(r"(?i)[\s(]*(SELECT|SAVEPOINT|RELEASE|ROLLBACK|SET|SHOW)\b", sql)
    return not is_read or '".add_to_outbox(' in sql or '".finish_step(' in sql


def call_blocking(name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a step's function, which must not be async."""
    with inside_step(name):
        value = function(*args, **kwargs)
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidOption(f"The step {name!r} is async. Use `await job.astep(...)`.")
    return value


async def call_awaiting(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a step's function, and await its value if it is awaitable."""
    with inside_step(name):
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


_known_models: WeakKeyDictionary[object, list[Model]] = WeakKeyDictionary()


def _models_named_by(function: Callable[..., Any]) -> list[Model]:
    """Return the classes in a function's annotations. They are cached, since reading them costs as much as a save."""
    plain = getattr(function, "__func__", function)
    if (models := _known_models.get(plain) if inspect.isfunction(plain) else None) is None:
        models = []
        with suppress(ValueError, TypeError):  # Some built-in functions have no signature.
            models = list(Signature("a step", function).codec.models)
        if inspect.isfunction(plain):
            _known_models[plain] = models
    return models


class Asleep(BaseException):
    """Ends an attempt until `delay` has passed. It is a BaseException, so that `except Exception` does not catch it."""

    def __init__(self, delay: float) -> None:
        self.delay = delay


class Steps:
    """Loads and saves one attempt's steps. A step is identified by its name and a count of that name's uses."""

    def __init__(
        self,
        load: Callable[[str | None], Op[dict[str, bytes | None]]],
        save: Callable[[str, bytes], Op[None]],
        codec: Codec,
    ) -> None:
        self.attempt = int.from_bytes(os.urandom(7))  # This tells it from the job's other attempts.
        self._load = load
        self._save = save
        self._codec = codec
        self._uses: Counter[str] = Counter()
        self._total = 0
        self._deferred: dict[str, bytes] = {}
        self._saved: dict[str, bytes | None] | None = None

    def next(self, name: str, function: Callable[..., Any]) -> "Step":
        """Return the next step of this name."""
        codec = self.codec_for(name, function)
        return Step(self, f"{name}\t{self.count_use(name)}", codec)

    def count_use(self, name: str) -> int:
        """Note that the attempt has come to this name again, and return how often it has."""
        if self._total >= MAX_STEPS:
            raise InvalidOption(f"A job can have at most {MAX_STEPS:,} steps.")
        self._total += 1
        self._uses[name] += 1
        return self._uses[name]

    def codec_for(self, name: str, function: Callable[..., Any]) -> Codec:
        """Check a step's name, and return the codec for its value, which may use the classes that `function` names."""
        limits.name("A step's name", name)
        models = _models_named_by(function)
        return Codec([*self._codec.models, *models]) if models else self._codec

    def names(self) -> Op[Collection[str]]:
        """Return the names of the job's saved steps."""
        return (yield from self._all())

    def saved(self, name: str) -> Op[bytes | None]:
        """Return what has been saved for a step, or None. Large values are read singly, and not cached."""
        if name not in (saved := (yield from self._all())):
            return None
        return saved[name] or (yield from self._load(name)).get(name)

    def save(self, name: str, value: bytes) -> Op[None]:
        if self._deferred:
            yield from self.save_deferred()
        yield from self._save(name, value)
        if self._saved is not None:
            self._saved[name] = None  # Only a wait that looks again reads it back, so the value is not kept.

    def defer(self, name: str, value: bytes) -> None:
        """Have a step saved only if the attempt goes on to call `save` or `save_deferred`."""
        self._deferred[name] = value

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def save_deferred(self) -> Op[None]:
        while self._deferred:
            name, value = self._deferred.popitem()  # It is removed first, so that no other task saves it too.
            try:
                yield from self._save(name, value)
            except BaseException:
                self._deferred[name] = value
                raise

    def _all(self) -> Op[dict[str, bytes | None]]:
        if self._saved is None:
            self._saved = yield from self._load(None)
        return self._saved

    def arrived(self, name: str) -> Op[bytes | None]:
        """Return a step that others save for the job, even if it has come since the attempt began."""
        return (yield from self.saved(name)) or (yield from self._load(name)).get(name)


class Step:
    """One call of `job.step` or `job.sleep`, with the codec for its value."""

    def __init__(self, steps: Steps, name: str, codec: Codec) -> None:
        self._steps = steps
        self.name = name
        self._codec = codec

    def recall(self) -> Op[tuple[Any] | None]:
        """Return the saved value in a tuple, since the value itself may be None. Returns None if nothing was saved."""
        stored = yield from self._steps.saved(self.name)
        return None if stored is None else (self._codec.decode(stored),)

    def record(self, value: object, deferrers: Iterable[Deferrer] = ()) -> Op[None]:
        """Save the value, unless one of the `deferrers` holds that back until the step's writes are committed."""
        saving = self._steps.save(self.name, self._codec.encode(value))
        if not any(defer(saving) for defer in deferrers):
            yield from saving
