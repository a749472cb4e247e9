"""What tracing costs: `python -m benchmarks.tracing`. Spans are sampled and recorded, but not exported."""

import time

from opentelemetry.sdk.trace import TracerProvider

import treadle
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


if __name__ == "__main__":
    rounds = [(microseconds_a_job(False), microseconds_a_job(True)) for _ in range(3)]
    for name in rounds[0][0]:
        plain, traced = (min(each[name] for each in side) for side in zip(*rounds, strict=True))
        print(f"{name:8}{plain:7.1f} µs plain{traced:7.1f} µs traced{traced / plain:6.1f}x")
