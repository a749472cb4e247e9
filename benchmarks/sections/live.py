"""Jobs that are enqueued one at a time, as fast as the producers can, while several workers run them."""

from collections.abc import Iterator
from functools import partial

from benchmarks.cases import Case, Plan
from benchmarks.rows import Row
from benchmarks.sections.workloads import end_to_end
from benchmarks.yardstick.stage import Workload

COST = {"sqlite": 50e-6, "redis": 20e-6, "postgres": 300e-6}


def live(title: str, producers: int, target: float, plan: Plan) -> Iterator[Row]:
    workload = Workload(send="one", producers=producers, workers=4, cost=COST[plan.engine])
    return end_to_end("live", title, workload, plan, target)


CASES = [
    Case("crowd", partial(live, "8 producers and 4 workers", 8, 1.6), tuple(COST)),
    Case("loop", partial(live, "1 producer and 4 workers", 1, 1), tuple(COST)),
]
