"""Times export, import and migrate, beside enqueueing the same jobs: `python -m benchmarks.moving [JOBS]`."""

import os
import subprocess
import sys
import tempfile
import time

import treadle
from benchmarks.harness import redis_server


def command(*words: str) -> tuple[float, int]:
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "treadle", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"treadle {words[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss // 1024


def main(jobs: int) -> None:
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis:
        first, second, third = (f"sqlite:///{folder}/{name}.db" for name in "abc")
        task, file = treadle.App(first).task_named("resize"), f"{folder}/all.jsonl.gz"
        started = time.perf_counter()
        for start in range(0, jobs, 1000):
            task.using(priority=start % 7).map(
                f"photos/{n}.jpg" for n in range(start, min(start + 1000, jobs))
            )
        baseline = time.perf_counter() - started
        print(f"{'enqueue into SQLite':26}{jobs / baseline:9,.0f} jobs/s")
        for name, words in {
            "migrate, SQLite to Redis": ("migrate", first, redis),
            "migrate, Redis to SQLite": ("migrate", redis, second),
            "export from SQLite": ("export", file, "--url", first),
            "import into SQLite": ("import", file, "--url", third),
        }.items():
            seconds, memory = command(*words)
            print(f"{name:26}{jobs / seconds:9,.0f} jobs/s  {baseline / seconds:.2f}x  {memory} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
