"""What tracing costs. Spans are sampled and recorded, but not exported."""

import statistics
import time
from collections.abc import Iterator

from opentelemetry.sdk.trace import TracerProvider

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.rows import Row
from treadle.integrations.opentelemetry import instrument

JOBS = 5_000


def microseconds_a_job(traced):
    app = treadle.App("memory://")
    task = app.task(name="nothing")(lambda number: None)
    if traced:
        instrument(app, TracerProvider())
    steps = {
        "enqueue": lambda: [task.enqueue(number) for number in range(JOBS)],
        "map": lambda: task.map(range(JOBS)),
        "run": lambda: app.worker().run(burst=True),
    }
    took = {}
    for name, step in steps.items():
        began = time.perf_counter()
        step()
        took[name] = (time.perf_counter() - began) * 1e6 / (2 * JOBS if name == "run" else JOBS)
    assert app.jobs("completed", limit=0).total == 2 * JOBS
    return took


def spans(plan: Plan) -> Iterator[Row]:
    rounds = [(microseconds_a_job(False), microseconds_a_job(True)) for _ in range(plan.rounds)]
    for name in rounds[0][0]:
        plain, traced = (statistics.median(each[name] for each in side) for side in zip(*rounds, strict=True))
        yield Row(f"{name}, traced, µs a job", traced, "untraced", plain, at_most=True)


CASES = apart(Case("spans", spans, ("memory",)))
