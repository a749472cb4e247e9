"""What tracing costs. Spans are sampled and recorded, but not exported."""

import statistics
import time
from collections.abc import Iterator

from opentelemetry import propagate, trace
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


def microseconds_a_bare_span():
    """What the library alone takes for an attempt's span, with as many attributes and its parent's headers."""
    tracer, headers = TracerProvider().get_tracer("bare"), {}
    with tracer.start_as_current_span("send"):
        propagate.inject(headers)
    attributes = {f"attribute{number}": "value" for number in range(7)}
    began = time.perf_counter()
    for _ in range(JOBS):
        parent = propagate.extract(headers)
        links = [trace.Link(trace.get_current_span(parent).get_span_context())]
        with tracer.start_as_current_span("process", parent, attributes=attributes, links=links):
            pass
    return (time.perf_counter() - began) * 1e6 / JOBS


def spans(plan: Plan) -> Iterator[Row]:
    rounds = [
        (microseconds_a_job(False), microseconds_a_job(True), microseconds_a_bare_span())
        for _ in range(plan.rounds)
    ]
    untraced, traced, bare = zip(*rounds, strict=True)
    for name in traced[0]:
        plain, ours = (statistics.median(each[name] for each in side) for side in (untraced, traced))
        yield Row(f"{name}, traced, µs a job", ours, "untraced", plain, at_most=True)
    yield Row(
        "run, traced, beside its span, µs a job",
        ours,
        "a bare span",
        statistics.median(bare),
        1.5,
        at_most=True,
    )


CASES = apart(Case("spans", spans, ("memory",)))
