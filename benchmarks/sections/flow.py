"""Limits, lanes and workflows, each beside plain jobs on the same engine."""

import itertools
import random
import time
from collections.abc import Iterator
from functools import partial

import redis

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import empty_store, medians, redis_server
from benchmarks.rows import Row

JOBS, BLOCKED, MEMBERS = 100_000, 1_000_000, 100_000
SLOW_LOG = 20_000  # entries
ROW = (1.0, "x" * 16)
namespaces = (f"trial{number}" for number in itertools.count())


class Trial:
    """An app with a no-op task, whose drain is timed from the first job's start to the last one's."""

    def __init__(self, url, **options):
        self.app, self.starts = treadle.App(url, namespace=next(namespaces)), []
        self.task = self.app.task(name="job", **options)(self.body)

    def body(self, number: float, text: str) -> None:
        self.starts.append(time.perf_counter())

    def drain(self, jobs, **options):
        self.starts.clear()
        with self.app.worker(**options):
            while len(self.starts) < jobs:
                time.sleep(0.05)
        return (jobs - 1) / (self.starts[-1] - self.starts[0])

    def plain(self, jobs):
        self.task.enqueue_many(itertools.repeat(ROW, jobs))
        return self.drain(jobs)


def in_lanes(url, jobs, lanes=10_000):
    trial = Trial(url, lane_limit=treadle.Limit(running=1))
    trial.task.enqueue_many(trial.task.using(lane=number % lanes).prepare(*ROW) for number in range(jobs))
    return trial.drain(jobs)


def prioritized(url, jobs):
    trial, draw = Trial(url), partial(random.Random(0).randint, 1, 1000)
    trial.task.enqueue_many(trial.task.using(priority=draw()).prepare(*ROW) for _ in range(jobs))
    return trial.drain(jobs)


def beside_blocked(url, blocked):
    trial = Trial(url)
    limited = trial.app.task(name="limited", limit=treadle.Limit(rate="1/h"))(lambda: None)
    for _ in range(blocked // 1000):
        limited.enqueue_many([()] * 1000)
    return trial


def gathering(url, members):
    """Seconds from before the calls are prepared until the result is in hand."""
    trial = Trial(url)
    count = trial.app.task(name="count")(lambda results: len(results))
    with trial.app.worker():
        started = time.perf_counter()
        job = treadle.gather([trial.task.prepare(*ROW) for _ in range(members)]).then(count).enqueue()
        if job.result(120) != members:
            raise RuntimeError("the gather lost results")
        return time.perf_counter() - started


def limits(plan: Plan) -> Iterator[Row]:
    with empty_store(plan.engine) as url:
        trials = {
            "plain": partial(Trial(url).plain, JOBS),
            "beside blocked": partial(beside_blocked(url, BLOCKED).plain, JOBS),
            "lanes": partial(in_lanes, url, JOBS // 2),
            "priorities": partial(prioritized, url, JOBS // 2),
        }
        rates = medians(trials, plan.rounds)
    plain = ("plain jobs", rates["plain"])
    yield Row(f"drain beside {BLOCKED:,} blocked jobs, jobs/s", rates["beside blocked"], *plain, 0.9)
    yield Row("drain of 10,000 lanes, jobs/s", rates["lanes"], *plain, 0.5)
    yield Row("drain with random priorities, jobs/s", rates["priorities"], *plain, 0.4)


def gather(plan: Plan) -> Iterator[Row]:
    logged = ("--slowlog-log-slower-than", "500", "--slowlog-max-len", str(SLOW_LOG))
    with redis_server(*logged) if plan.engine == "redis" else empty_store(plan.engine) as url:
        yield Row.limit(f"a gather of {MEMBERS:,}, s", gathering(url, MEMBERS), 10)
        if plan.engine == "redis":
            yield Row.limit("the longest that this gather blocks Redis, ms", longest_script(url), 20)


def longest_script(url):
    with redis.Redis.from_url(url) as server:
        return max(entry["duration"] / 1000 for entry in server.slowlog_get(SLOW_LOG))


CASES = apart(Case("limits", limits), Case("gather", gather))
