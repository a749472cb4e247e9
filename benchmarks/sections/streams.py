"""A stream into a batch task, both in one worker process: its speed, its memory, and what a kill loses."""

import sys
import tempfile
import time
from array import array
from collections.abc import Iterator
from pathlib import Path

import psutil

import treadle
from benchmarks.cases import Case, Plan
from benchmarks.environments import PROJECT
from benchmarks.harness import (
    empty_store,
    running,
    wait_until,
)
from benchmarks.rows import Row

ITEMS, KILLED_ITEMS = 300_000, 60_000


def work(url: str, path: str, items: int) -> None:
    output = Path(path)
    app = treadle.App(url, namespace=output.name)
    file = output.open("ab", buffering=0)

    @app.batch_task(name="save", size=1000, every=0.1)
    def save(rows: list[dict]) -> None:
        file.write(array("q", [row["id"] for row in rows]))

    @app.stream(name="feed", into=save)
    def feed(cursor: int | None):
        for number in range(cursor or 0, items):
            yield {"id": number, "user": "someone", "text": "a short message, as a feed would carry"}
            if number % 100 == 99:
                yield treadle.Checkpoint(number + 1)

    app.worker(lease=2).run(burst=True)


def follow(url: str, output: Path, items: int, until: int) -> list[tuple[float, int, float]]:
    """Runs a worker, and kills it once `until` items are saved. Gives the time, items and MB along the way."""
    output.touch()
    samples = []
    program = f"from {__name__} import work; work({url!r}, {str(output)!r}, {items})"
    with running([sys.executable, "-c", program], cwd=PROJECT) as worker:
        process = psutil.Process(worker.pid)

        def enough() -> bool:
            if worker.poll() is None and (saved := output.stat().st_size // 8):
                samples.append((time.perf_counter(), saved, process.memory_info().rss / 1e6))
                return saved >= until
            return worker.returncode == 0

        wait_until(enough, worker)
    return samples


def steady(plan: Plan) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, empty_store(plan.engine) as url:
        samples = follow(url, Path(folder, "steady"), ITEMS, ITEMS)
    (began, first, _), (ended, last, _) = samples[0], samples[-1]
    early, peak = max(mb for _, done, mb in samples if done <= ITEMS / 4), max(mb for _, _, mb in samples)
    yield Row(f"a stream of {ITEMS:,}, items/s", (last - first) / (ended - began), "goal", 50_000, 1)
    yield Row("its peak MB", peak, "first quarter", early, 1.2, at_most=True)


def killed(plan: Plan) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, empty_store(plan.engine) as url:
        output = Path(folder, "killed")
        for until in (KILLED_ITEMS // 4, KILLED_ITEMS // 2, sys.maxsize):
            follow(url, output, KILLED_ITEMS, until)
        saved = array("q", output.read_bytes())
    arrived = len(set(saved))
    yield Row("killed twice: items saved", arrived, "items sent", KILLED_ITEMS, 1)
    yield Row("killed twice: items saved again", len(saved) - arrived, at_most=True)


CASES = [Case("steady", steady), Case("killed", killed)]
