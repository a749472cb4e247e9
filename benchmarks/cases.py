"""What a section is made of, and what the command line asks of it."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from benchmarks.harness import in_child
from benchmarks.rows import Row

ENGINES = ("memory", "sqlite", "redis")
EVERY_ENGINE = (*ENGINES, "postgres")
DURABLE = ("sqlite", "redis")
NO_ENGINE = ("",)


class Plan(NamedTuple):
    engine: str
    rounds: int
    peers: Collection[str]  # the job queues to compare with
    scale: float = 1

    def sized(self, usual: int) -> int:
        """A size at this plan's scale. A rate needs two items."""
        return max(2, round(usual * self.scale))


class Case(NamedTuple):
    """Rows that are measured together, once on each of `engines`."""

    name: str
    measure: Callable[[Plan], Iterable[Row]]
    engines: tuple[str, ...] = DURABLE


def apart(*cases: Case) -> list[Case]:
    """Each runs in a process of its own, so that no other meets its heap, threads or patches."""
    return [case._replace(measure=partial(in_child, _rows, case.measure)) for case in cases]


def _rows(measure: Callable[[Plan], Iterable[Row]], plan: Plan) -> list[Row]:
    return list(measure(plan))
