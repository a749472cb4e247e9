"""Drain a backlog of ten-step jobs on Treadle or on DBOS, and print the system's label and its jobs a second.

    python -m benchmarks.together.ten_steps treadle|dbos URL JOBS SLOTS

Both run blocking functions in one process, and are timed from the first job's start to the end of the last one's code.
"""

import json
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version

STEPS = 10
PATIENCE = 300
starts, ends = [], []


def increment(number: int) -> int:
    return number + 1


def count_up(step: Callable[[int], int]) -> int:
    starts.append(time.perf_counter())
    number = 0
    for _ in range(STEPS):
        number = step(number)
    ends.append(time.perf_counter())
    return number


def wait_for_ends(jobs: int) -> None:
    """It leaves the store alone, so that watching costs neither system anything."""
    deadline = time.monotonic() + PATIENCE
    while len(ends) < jobs:
        if time.monotonic() > deadline:
            raise RuntimeError(f"only {len(ends):,} of {jobs:,} jobs ended in {PATIENCE} s")
        time.sleep(0.05)


def on_treadle(url: str, jobs: int, slots: int) -> list[int]:
    import treadle

    app = treadle.App(url)

    @app.task(name="job")
    def job() -> int:
        return count_up(lambda number: treadle.current_job().step("increment", increment, number))

    handles = job.enqueue_many([()] * jobs)
    with app.worker(concurrency=slots):
        wait_for_ends(jobs)
        return [handle.result(PATIENCE) for handle in handles]


def on_dbos(url: str, jobs: int, slots: int) -> list[int]:
    """It polls every 10 ms instead of every second, and its SQLite file is in WAL mode, as Treadle's is."""
    from dbos import DBOS

    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(increment)

    @DBOS.workflow()
    def job() -> int:
        return count_up(step)

    DBOS.launch()
    try:
        handles = [DBOS.enqueue_workflow("backlog", job) for _ in range(jobs)]
        # Nothing is taken from a queue until it is registered.
        DBOS.register_queue("backlog", worker_concurrency=slots, polling_interval_sec=0.01)
        wait_for_ends(jobs)
        return [handle.get_result() for handle in handles]
    finally:
        DBOS.destroy()


def main(system: str, url: str, jobs: int, slots: int) -> None:
    results = {"treadle": on_treadle, "dbos": on_dbos}[system](url, jobs, slots)
    if results != [STEPS] * jobs or len(starts) != jobs:
        raise RuntimeError(f"{system} did not run each job once, with all of its steps")
    print(json.dumps([f"{system} {version(system)}", jobs / (max(ends) - min(starts))]))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
