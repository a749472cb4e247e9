"""Limits, lanes and workflows, each beside plain jobs on the same engine."""

import argparse
import contextlib
import itertools
import tempfile
import time
from functools import partial

import treadle
from benchmarks.harness import medians, redis_server
from benchmarks.rows import Row, print_rows

ROW = (1.0, "x" * 16)
namespaces = (f"trial{number}" for number in itertools.count())


@contextlib.contextmanager
def store(engine):
    with redis_server() if engine == "redis" else tempfile.TemporaryDirectory() as place:
        yield place if engine == "redis" else f"sqlite:///{place}/treadle.db"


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


def ratios(engine, jobs, blocked, members):
    with store(engine) as url:
        trials = {
            "plain": partial(Trial(url).plain, jobs),
            "beside blocked": partial(beside_blocked(url, blocked).plain, jobs),
            "lanes": partial(in_lanes, url, jobs // 2),
        }
        rates = medians(trials)
    plain = ("plain jobs", rates["plain"])
    yield Row(f"{engine}: jobs/s beside {blocked:,} blocked", rates["beside blocked"], *plain, 0.9)
    yield Row(f"{engine}: jobs/s in 10,000 lanes", rates["lanes"], *plain, round(1 / 3, 2))
    with store(engine) as url:
        yield Row.limit(f"{engine}: a gather of {members:,}, s", gathering(url, members), 10)
        if engine == "redis":
            yield Row.limit("redis: its longest script, ms", longest_script(url), 20)


def longest_script(url):
    """The slow log holds what took over 10 ms."""
    import redis

    with redis.Redis.from_url(url) as server:
        return max((entry["duration"] / 1000 for entry in server.slowlog_get(128)), default=10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["sqlite", "redis"])
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--blocked", type=int, default=1_000_000)
    parser.add_argument("--members", type=int, default=100_000)
    options = parser.parse_args()
    print_rows(
        [
            row
            for engine in options.engines
            for row in ratios(engine, options.jobs, options.blocked, options.members)
        ]
    )


if __name__ == "__main__":
    main()
