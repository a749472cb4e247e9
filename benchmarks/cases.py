"""What a section is made of, and what the command line asks of it."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from benchmarks.rows import Row

ENGINES = ("memory", "sqlite", "redis")
DURABLE = ("sqlite", "redis")
NO_ENGINE = ("",)


class Plan(NamedTuple):
    engine: str
    rounds: int
    peers: Collection[str]  # the job queues to compare with


class Case(NamedTuple):
    """Rows that are measured together, once on each of `engines`."""

    name: str
    measure: Callable[[Plan], Iterable[Row]]
    engines: tuple[str, ...] = DURABLE
