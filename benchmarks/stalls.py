"""The longest that one call holds Redis, or SQLite's write lock, during bulk operations on many jobs."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import treadle
from benchmarks.chaos.processes import Server
from benchmarks.harness import figure, print_table
from treadle.engines import ops
from treadle.engines.records import MICRO
from treadle.engines.sqlite import engine as sqlite_engine


def on_redis(folder: Path, stack: ExitStack) -> tuple[str, Callable[[], list[float]]]:
    """The URL, and a function that takes the milliseconds of each call since the last. Here, those over 0.2."""
    server = Server(folder, "slowlog-log-slower-than 200", "slowlog-max-len 100000").start()
    stack.callback(server.kill)

    def take() -> list[float]:
        entries = server.admin.slowlog_get(-1)
        server.admin.slowlog_reset()
        return [entry["duration"] / 1000 for entry in entries if entry["command"].startswith(b"EVAL")]

    return server.url, take


def on_sqlite(folder: Path, stack: ExitStack) -> tuple[str, Callable[[], list[float]]]:
    """SQLite calls its log hook just after it lets go of the lock, and would run its checkpoints from there."""
    held, call = [], sqlite_engine.call

    def timed_call(connection, *args):
        def committed(connection, name, pages):
            held.append(1000 * (time.perf_counter() - began))
            if pages >= 1000:
                connection.wal_checkpoint(name)
            return 0

        connection.set_wal_hook(committed)
        began = time.perf_counter()
        try:
            return call(connection, *args)
        finally:
            connection.wal_autocheckpoint(1000)

    stack.enter_context(mock.patch.object(sqlite_engine, "call", timed_call))
    return f"sqlite:///{folder}/treadle.db?sync=normal", lambda: [held.pop() for _ in range(len(held))]


def operations(app: treadle.App, jobs: int) -> Iterator[tuple[str, Callable[[], object]]]:
    queue = app.queue()

    @app.task(name="noop")
    async def noop(number):
        pass

    def fill():
        noop.using(priority=1).map(range(jobs // 10))
        noop.map(range(jobs - jobs // 10))

    def browse():
        for sort in ("created", "priority"):
            for offset in (0, jobs // 2, jobs - 100):
                assert len(app.jobs(sort=sort, offset=offset)) == 100

    def prune():
        ops.run(app.client.engine.advance_clock(2 * 86_400 * MICRO))
        with app.worker():
            while queue.counts()["completed"]:
                time.sleep(0.5)

    yield "enqueue", fill
    yield "list", browse
    yield "cancel all", lambda: app.cancel_jobs("pending")
    yield "retry all", lambda: app.retry_jobs("cancelled")
    assert queue.counts()["pending"] == jobs
    yield "purge", queue.purge
    assert app.jobs().total == 0
    yield "enqueue again", fill
    yield "drain", lambda: app.worker().run(burst=True)
    assert queue.counts()["completed"] == jobs
    yield "prune", prune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["sqlite", "redis"])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    options, rows = parser.parse_args(), []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, take = (on_redis if options.engine == "redis" else on_sqlite)(folder, stack)
        app = treadle.App(url, keep=treadle.Keep(jobs=options.jobs))
        stack.callback(app.close)
        for name, operation in operations(app, options.jobs):
            began = time.perf_counter()
            operation()
            took, held = time.perf_counter() - began, sorted(take()) or [0]
            figures = (took, statistics.median(held), held[len(held) * 99 // 100], held[-1])
            rows.append([name, *map(figure, figures)])
    print_table([f"{options.engine}, {options.jobs:,} jobs", "s", "median ms", "99% ms", "longest ms"], rows)


if __name__ == "__main__":
    main()
