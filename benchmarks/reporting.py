"""What reporting costs a plain job, how long statistics take to read, and what an idle worker uses."""

import sys
import tempfile
import time

import psutil

import treadle
from benchmarks.harness import figure, print_table, redis_server, running
from treadle.worker.reporting.meter import Meter

JOBS = 100_000
IDLE_FOR = 4


def nothing(n):
    pass


def drain(app):
    """Microseconds a job: in all, and of CPU in the meter, which is all that reporting does for each job."""
    spent, count = [], Meter.count

    def timed(meter, ended):
        start = time.thread_time()
        count(meter, ended)
        spent.append(time.thread_time() - start)

    app.task(nothing).map(range(JOBS))
    Meter.count, start = timed, time.perf_counter()
    app.worker().run(burst=True)
    Meter.count = count
    return (time.perf_counter() - start) / JOBS * 1e6, sum(spent) / JOBS * 1e6


def read(app):
    start = time.perf_counter()
    app.stats.totals(), app.stats.history(86_400), app.stats.oldest_waits()
    return (time.perf_counter() - start) * 1e3


def idle(app):
    program = f"import treadle; treadle.App({app.address!r}).worker().run()"
    with running([sys.executable, "-c", program]) as worker:
        process = psutil.Process(worker.pid)
        time.sleep(2.5)
        process.cpu_percent()
        time.sleep(IDLE_FOR)
        return process.cpu_percent(), process.memory_info().rss / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis_url:
        apps = {"SQLite": treadle.App(f"sqlite:///{folder}/jobs.db"), "Redis": treadle.App(redis_url)}
        rows = [[name, *map(figure, (*drain(app), read(app), *idle(app)))] for name, app in apps.items()]
    print_table(["", "µs a job", "of it reporting", "ms to read stats", "idle % of a core", "idle MB"], rows)


if __name__ == "__main__":
    main()
