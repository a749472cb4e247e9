"""Export, import and migrate, beside enqueueing the same jobs."""

import tempfile
from collections.abc import Iterator
from functools import partial

import treadle
from benchmarks.cases import NO_ENGINE, Case, Plan, apart
from benchmarks.harness import rate, redis_server, seconds_and_peak
from benchmarks.rows import Row

JOBS = 200_000


def fill(url: str) -> None:
    task = treadle.App(url).task_named("resize")
    for start in range(0, JOBS, 1000):
        task.using(priority=start % 7).map(f"photos/{n}.jpg" for n in range(start, start + 1000))


def commands(plan: Plan) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis:
        first, second, third = (f"sqlite:///{folder}/{name}.db" for name in "abc")
        file, baseline = f"{folder}/all.jsonl.gz", rate(JOBS, partial(fill, first))
        for name, words in {
            "migrate, SQLite to Redis": ("migrate", first, redis),
            "migrate, Redis to SQLite": ("migrate", redis, second),
            "export from SQLite": ("export", file, "--url", first),
            "import into SQLite": ("import", file, "--url", third),
        }.items():
            seconds, peak = seconds_and_peak("-m", "treadle", *words)
            yield Row(f"{name}, jobs/s", JOBS / seconds, "enqueue into SQLite", baseline, interface="CLI")
            yield Row(f"{name}, peak MB", peak, at_most=True, interface="CLI")


CASES = apart(Case("commands", commands, NO_ENGINE))
