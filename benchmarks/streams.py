"""A stream into a batch task: python -m benchmarks.streams [sqlite|redis] [ITEMS]

One worker process runs both. A second run kills it twice on the way, and counts what arrived.
"""

import sys
import tempfile
import time
from array import array
from contextlib import ExitStack
from pathlib import Path

import psutil

import treadle
from benchmarks.harness import print_table, redis_server, running, wait_until
from benchmarks.rows import Row, print_rows

TARGET = 50_000


def work(url: str, output: Path, items: int) -> None:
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
    with running(
        [sys.executable, "-m", "benchmarks.streams", "work", url, str(output), str(items)]
    ) as worker:
        process = psutil.Process(worker.pid)

        def enough() -> bool:
            if worker.poll() is None and (saved := output.stat().st_size // 8):
                samples.append((time.perf_counter(), saved, process.memory_info().rss / 1e6))
                return saved >= until
            return worker.returncode == 0

        wait_until(enough, worker)
    return samples


def main(engine: str = "sqlite", size: str = "300000") -> None:
    items, fewer = int(size), 60_000
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(redis_server()) if engine == "redis" else f"sqlite:///{folder}/treadle.db"
        samples = follow(url, folder / "steady", items, items)
        for until in (fewer // 4, fewer // 2, sys.maxsize):
            follow(url, folder / "killed", fewer, until)
        saved = array("q", (folder / "killed").read_bytes())
    (began, first, _), (ended, last, _) = samples[0], samples[-1]
    early, peak = max(mb for _, done, mb in samples if done <= items / 4), max(mb for _, _, mb in samples)
    print_table(
        ["killed twice", "lost", "saved twice"],
        [[f"{fewer:,} items", str(fewer - len(set(saved))), str(len(saved) - len(set(saved)))]],
    )
    print_rows(
        [
            Row(f"{engine}: items/s over {items:,}", (last - first) / (ended - began), "target", TARGET, 1),
            Row("peak MB", peak, "first quarter", early, 1.2, at_most=True),
        ]
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main(*sys.argv[1:])
