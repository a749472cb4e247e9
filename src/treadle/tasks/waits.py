"""What `wait_for` and `call` share: a job sleeps until a step arrives from outside, and a replay sees the same end."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Generic, TypeVar

from msgspec import Struct

from treadle.engines.ops import Op
from treadle.model.errors import TreadleError
from treadle.policy.history import History
from treadle.tasks.steps import Steps

T = TypeVar("T")
E = TypeVar("E", bound=TreadleError)


class Unarrived(Struct, frozen=True):
    """Says that the job has to sleep until this step arrives, or at the latest until this time."""

    step: str | None  # None for a plain `sleep`
    until: float


class Wait(Struct, Generic[T], frozen=True):
    """A sleep, `wait_for` or `call` that an attempt has come to. `look` gives its value, or else `Unarrived`.

    `steps` gives the name of the step of each of its turns, of which the last is the current one. Inside
    `undone_if_cancelled`, a cancel leaves whatever `look` has taken for the next wait.
    """

    steps: Callable[[], Op[list[str]]]
    look: Callable[[], Op[T | Unarrived]]
    undone_if_cancelled: Callable[[], AbstractContextManager[None]] = nullcontext


class Turn(Struct, frozen=True):
    """One try of a `wait_for` or a `call`. `use` counts how often the attempt has come to its `name`.

    A turn that has ended in an error gives that error on every replay, since the job may have acted on it. Only if the
    job failed with the error, and a person then retried the job, does the next turn begin.
    """

    method: str
    name: str
    use: int
    number: int = 1

    @property
    def step(self) -> str:
        """The name of the step that records that the turn has begun."""
        return f"\t{self.method}\t{self.name}\t{self.use}\t{self.number}"

    def shifted(self, by: int) -> "Turn":
        return Turn(self.method, self.name, self.use, self.number + by)

    def ended_by(self, error: E) -> E:
        """Mark an error as this turn's end, and return it."""
        error.permanent, error.ended_turn = True, self.step
        error.add_note(
            f"If the job fails with this error, a retry by hand repeats {self.method}({self.name!r})."
        )
        return error


class Waits:
    """The signals and children that one attempt has come to."""

    def __init__(self, steps: Steps, history: History) -> None:
        self.steps = steps
        self.received: Counter[str] = Counter()  # How many signals of each name the attempt has had.
        self.open_signals: set[str] = set()  # The names whose `wait_for` has begun and not ended.
        self._history = history

    def next_use(self, method: str, name: str) -> Turn:
        """Count a use of this name, and return its first turn."""
        return Turn(method, name, self.steps.count_use(f"\t{method}\t{name}"))

    def latest(self, turn: Turn) -> Op[Turn]:
        """Return the latest turn of the same use."""
        while (yield from self.steps.saved(turn.shifted(1).step)) or self._history.retried_after(turn.step):
            turn = turn.shifted(1)
        return turn

    def steps_of(self, first: Turn) -> Op[list[str]]:
        """Return the step of each turn of this use, from the first to the latest."""
        latest = yield from self.latest(first)
        return [first.shifted(by).step for by in range(latest.number)]

    @contextmanager
    def unreceived_if_cancelled(self, name: str) -> Iterator[None]:
        """If the caller is cancelled, leave the signals of this name that it has received for the next wait."""
        before = self.received[name]
        try:
            yield
        except Exception:  # A wait that ends in an error has used its signal up.
            raise
        except BaseException:
            self.received[name] = before
            raise
