"""How long a failed job waits before its next attempt."""

import random
from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from treadle.model import limits
from treadle.model.limits import Duration

Backoff: TypeAlias = Callable[[int], Duration]
"""A function that takes the number of failures so far, starting from 1, and returns the time to wait."""


class _Curve(Struct, frozen=True):
    first: float
    step: float
    factor: float
    cap: float
    jitter: float

    def __call__(self, failures: int) -> float:
        try:
            wait = (self.first + self.step * (failures - 1)) * self.factor ** (failures - 1)
        except OverflowError:
            wait = self.cap if self.first else 0
        # Jitter comes after the cap, so that jobs that failed together stay spread out there too.
        spread = min(wait, self.cap) * self.jitter
        return random.uniform(min(wait, self.cap) - spread, min(wait + spread, self.cap))


def _curve(first: Duration, step: Duration, factor: float, cap: Duration | None, jitter: float) -> Backoff:
    if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
        raise limits.refuse("jitter", "a fraction from 0 to 1", jitter)
    if not isinstance(factor, int | float) or not 1 <= factor <= 1000:
        raise limits.refuse("factor", "a number from 1 to 1,000", factor)
    longest = limits.MAX_SECONDS if cap is None else limits.seconds("cap", cap)
    return _Curve(
        limits.seconds("backoff", first), limits.seconds("backoff", step), float(factor), longest, jitter
    )


def exponential(
    base: Duration = 1, *, factor: float = 2, cap: Duration | None = 3600, jitter: float = 0.1
) -> Backoff:
    """Return a backoff that waits `base`, and then `factor` times longer after each failure, up to `cap`.

    `jitter` is the fraction by which each wait may vary at random. Pass the result to `@app.task` as `backoff`.
    """
    return _curve(base, 0, factor, cap, jitter)


def linear(step: Duration = 1, *, cap: Duration | None = None, jitter: float = 0) -> Backoff:
    """Return a backoff that waits `step`, then twice that, then three times that, and so on up to `cap`.

    `jitter` is the fraction by which each wait may vary at random. Pass the result to `@app.task` as `backoff`.
    """
    return _curve(step, step, 1, cap, jitter)


def constant(delay: Duration = 1, *, jitter: float = 0) -> Backoff:
    """Return a backoff that waits `delay` after every failure.

    `jitter` is the fraction by which each wait may vary at random. Pass the result to `@app.task` as `backoff`.
    """
    return _curve(delay, 0, 1, None, jitter)


DEFAULT_BACKOFF = exponential(2, factor=5)
