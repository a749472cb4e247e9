"""Durable steps: values that are saved with a job, so that a later attempt need not make them again."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from treadle.codec.signature import Signature
from treadle.codec.values import Codec
from treadle.engines.ops import Op
from treadle.model import limits
from treadle.model.errors import InvalidOption

MAX_STEPS = 10_000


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
        self._load = load
        self.save = save
        self._codec = codec
        self._seen: Counter[str] = Counter()
        self._saved: dict[str, bytes | None] | None = None

    def next(self, name: str, function: Callable[..., Any]) -> "Step":
        """Return the next step of this name. Its value may use the classes in the annotations of `function`."""
        if self._seen.total() >= MAX_STEPS:
            raise InvalidOption(f"A job can have at most {MAX_STEPS:,} steps.")
        self._seen[limits.name("A step's name", name)] += 1
        codec = self._codec
        with suppress(ValueError, TypeError):  # Some built-in functions have no signature.
            codec = Codec([*codec.models, *Signature(name, function).codec.models])
        return Step(self, f"{name}\t{self._seen[name]}", codec)

    def saved(self, name: str) -> Op[bytes | None]:
        """Return what an earlier attempt saved for a step, or None. Large values are read singly, and not cached."""
        if self._saved is None:
            self._saved = yield from self._load(None)
        if name not in self._saved:
            return None
        return self._saved[name] or (yield from self._load(name)).get(name)


class Step:
    """One call of `job.step` or `job.sleep`, with the codec for its value."""

    def __init__(self, steps: Steps, name: str, codec: Codec) -> None:
        self._steps = steps
        self._name = name
        self._codec = codec

    def recall(self) -> Op[tuple[Any] | None]:
        """Return the saved value in a tuple, since the value itself may be None. Returns None if nothing was saved."""
        stored = yield from self._steps.saved(self._name)
        return None if stored is None else (self._codec.decode(stored),)

    def record(self, value: object) -> Op[None]:
        return self._steps.save(self._name, self._codec.encode(value))
