"""What reporting costs a plain job, and how long statistics take to read."""

import time
from collections.abc import Iterator

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import empty_store
from benchmarks.rows import Row
from treadle.worker.telemetry.metrics import MetricsRecorder

JOBS = 100_000


def nothing(n):
    pass


def drain(app):
    """Microseconds a job: in all, and of CPU in the metrics recorder, which is all that reporting does for each job."""
    spent, count = [], MetricsRecorder.count

    def timed(recorder, ended):
        start = time.thread_time()
        count(recorder, ended)
        spent.append(time.thread_time() - start)

    app.task(nothing).map(range(JOBS))
    MetricsRecorder.count, start = timed, time.perf_counter()
    app.worker().run(burst=True)
    MetricsRecorder.count = count
    return (time.perf_counter() - start) / JOBS * 1e6, sum(spent) / JOBS * 1e6


def read(app):
    start = time.perf_counter()
    app.stats.totals(), app.stats.history(86_400), app.stats.oldest_waits()
    return (time.perf_counter() - start) * 1e3


def cost(plan: Plan) -> Iterator[Row]:
    with empty_store(plan.engine) as url:
        app = treadle.App(url)
        whole, counting = drain(app)
        yield Row("counting a job, µs", counting, "the whole job", whole, at_most=True)
        yield Row("reading a day's statistics, ms", read(app), at_most=True)


CASES = apart(Case("meter", cost))
