"""Measuring one system, each time on an empty store."""

import contextlib
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import redis

from benchmarks.harness import redis_server, running, wait_until
from benchmarks.yardstick.systems import ADAPTERS, Installed, System

SLOTS = {"sync": 16, "async": 100}
WARM_UP, IDLE_WATCH = 1.5, 5
TIMED_IMPORT = "import time; start = time.perf_counter(); import treadle; print(time.perf_counter() - start)"


class Trial(NamedTuple):
    command: list[str]
    env: dict[str, str]
    folder: Path
    redis_url: str

    def send(self, verb: str) -> float:
        subprocess.run([*self.command, verb], env=self.env, cwd=self.folder, check=True, timeout=120)
        return json.loads((self.folder / "send.json").read_text())["rate"]

    @contextlib.contextmanager
    def worker(self) -> Iterator[subprocess.Popen]:
        path = self.folder / "worker.log"
        with (
            path.open("w") as log,
            running([*self.command, "work"], env=self.env, cwd=self.folder, stderr=log) as worker,
        ):
            try:
                yield worker
            except (RuntimeError, psutil.Error) as error:
                raise RuntimeError(f"{error}\n{path.read_text()[-1500:]}") from error

    def figures(self, worker: subprocess.Popen) -> dict[str, float]:
        wait_until((self.folder / "work.json").exists, worker)
        return json.loads((self.folder / "work.json").read_text())

    def stored_bytes(self) -> int:
        if self.env["YARD_STORE"] == "sqlite":
            return sum(map(_database_bytes, self.folder.glob("*.db")))
        with redis.Redis.from_url(self.redis_url) as client:
            return client.info("memory")["used_memory"]


@contextlib.contextmanager
def trial(system: System, installed: Installed, jobs: int, size: int) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder, redis_server() as url:
        env = os.environ | {
            "PYTHONPATH": str(ADAPTERS),
            "YARD_PORT": str(urlsplit(url).port),
            "YARD_DIR": folder,
            "YARD_STORE": system.store,
            "YARD_KIND": system.kind,
            "YARD_SLOTS": str(SLOTS[system.kind]),
            "YARD_JOBS": str(jobs),
            "YARD_BYTES": str(size),
        }
        yield Trial([*installed.interpreter, str(installed.adapter)], env, Path(folder), url)


def measure(system: System, installed: Installed, size: int) -> dict[str, float]:
    with trial(system, installed, min(system.jobs, 5_000), size) as run:
        row = {"one": run.send("one")}
        if system.async_client:
            row["crowd"] = run.send("crowd")
    row |= _backlog(system, installed, system.jobs, size)
    with trial(system, installed, 200, size) as run, run.worker() as worker:
        time.sleep(WARM_UP)
        run.send("paced")
        figures = run.figures(worker)
    return row | {"p50": figures["p50_ms"], "p99": figures["p99_ms"]}


def measure_limits(system: System, installed: Installed, size: int) -> dict[str, float]:
    """What Treadle has targets for that involve no peer."""
    with trial(system, installed, 100, size) as run, run.worker() as worker:
        time.sleep(WARM_UP)
        process = psutil.Process(worker.pid)
        row = {"idle_cpu": process.cpu_percent(IDLE_WATCH), "idle_rss": _megabytes(worker)}
        run.send("one")
        run.figures(worker)  # a worker that cannot run a job is not idle, but broken
    row["import"] = 1e3 * float(subprocess.check_output([*installed.interpreter, "-c", TIMED_IMPORT]))
    return row | {"deep_drain": _backlog(system, installed, 10 * system.jobs, size)["drain"]}


def _backlog(system: System, installed: Installed, jobs: int, size: int) -> dict[str, float]:
    with trial(system, installed, jobs, size) as run:
        empty = run.stored_bytes()
        row = {"bulk": run.send("bulk"), "store": (run.stored_bytes() - empty) / jobs}
        with run.worker() as worker:
            return row | {"drain": run.figures(worker)["rate"], "rss": _megabytes(worker)}


def _megabytes(worker: subprocess.Popen) -> float:
    return psutil.Process(worker.pid).memory_info().rss / 1e6


def _database_bytes(path: Path) -> int:
    """Counted in pages, since some of them may still be in the write-ahead log."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA page_count").fetchone()[0] * db.execute("PRAGMA page_size").fetchone()[0]
