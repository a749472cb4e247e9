"""An empty store, and one system's producers and workers on it."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import free_port, listening, running, wait_until
from benchmarks.yardstick.ledger import Ledger
from benchmarks.yardstick.stores import new_store
from benchmarks.yardstick.systems import ADAPTERS, System

SLOTS = {"sync": 16, "async": 100}
PATIENCE = 20


class Workload(NamedTuple):
    """What the adapters are asked to do. adapters/probe.py has the jobs, and adapters/verbs.py the ways to send."""

    job: str = "plain"
    send: str = "bulk"
    pause: float = 0.011  # seconds between paced jobs
    size: int = 16  # of the argument
    tasks: int = 1
    queues: int = 1
    priorities: int = 0
    kind: str | None = None  # of the job's function, if not the system's own choice
    slots: int | None = None
    producers: int = 1
    workers: int = 1
    slow_link: bool = False
    keep: int | None = None  # finished jobs, for Treadle
    cost: float = 0  # roughly the seconds that it adds to a job, which only sizes trials


class Stage(contextlib.ExitStack):
    """Each producer first sends one job that is not timed, so that it is connected before the clock starts."""

    def __init__(self, system: System, workload: Workload, jobs: int) -> None:
        super().__init__()
        self.system, self.workload = system, workload
        self._share = max(jobs // workload.producers, 1)
        self.jobs = self._share * workload.producers
        self._total = self.jobs + workload.producers
        self._children: dict[str, subprocess.Popen] = {}
        self.ledgers: list[Ledger] = []

    def __enter__(self) -> "Stage":
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.store = stack.enter_context(new_store(self.system.engine, self._folder))
            self._port = self.store.port
            if self.workload.slow_link:
                server_port, self._port = self._port, free_port()
                script = Path(__file__).with_name("slow_link.py")
                link = stack.enter_context(
                    running([sys.executable, "-P", script, str(self._port), str(server_port)])
                )
                wait_until(lambda: listening(self._port), link)
            if self.system.engine == "postgres":
                self._prepare()
            self.push(stack.pop_all())
        return self

    def start_workers(self) -> list[subprocess.Popen]:
        self.ledgers = [
            Ledger(self._folder / f"worker{n}.runs", self._total) for n in range(self.workload.workers)
        ]
        workers = [self._start(ledger.path.stem, "work") for ledger in self.ledgers]
        self._wait("start a worker", lambda: all(ledger.started for ledger in self.ledgers))
        return workers

    def start_producers(self) -> None:
        """They wait for `send`."""
        for number, name in enumerate(self._producers()):
            self._start(name, self.workload.send, first=number * (self._share + 1))
        self._wait("start a producer", lambda: all(self._has(f"{name}.ready") for name in self._producers()))

    def send(self) -> list[list[float]]:
        """For each producer, the times at which it began and ended; or, if it is paced, sent each job."""
        for name in self._producers():
            self._children[name].stdin.close()
        return [self._answer(name) for name in self._producers()]

    def time_job_alone(self) -> float:
        """With no queue, in as many processes at once as there are workers: busy cores slow each other."""
        names = [f"alone{number}" for number in range(self.workload.workers)]
        for name in names:
            self._start(name, "alone")
        return statistics.mean(ended - began for began, ended in map(self._answer, names))

    def wait_for_runs(self, count: int) -> None:
        self._wait(f"run {count:,} jobs", lambda: sum(ledger.count() for ledger in self.ledgers) >= count)

    def finish(self) -> list[float]:
        """When each job ran, by its number. Raises unless every job ran, and only once."""
        self.wait_for_runs(self._total)
        runs = sorted((number, time) for ledger in self.ledgers for time, number in ledger.runs())
        if [number for number, _ in runs] != list(range(self._total)):
            raise RuntimeError(f"{len(runs):,} runs were of {len(dict(runs)):,} of the {self._total:,} jobs")
        return [time for _, time in runs]

    def _prepare(self) -> None:
        """Have the system make its tables, in a process that is gone before the trial starts."""
        try:
            self._start("prepare", "prepare")
            self._wait("make its tables", lambda: self._has("prepare.json"))
        finally:
            self.close()

    def _producers(self) -> list[str]:
        return [f"producer{number}" for number in range(self.workload.producers)]

    def _has(self, file: str) -> bool:
        return (self._folder / file).exists()

    def _start(self, name: str, verb: str, first: int = 0) -> subprocess.Popen:
        kind = self.workload.kind or self.system.interface
        orders = self.workload._asdict() | {
            "name": name,
            "verb": verb,
            "engine": self.system.engine,
            "port": self._port,
            "kind": kind,
            "slots": self.workload.slots or SLOTS[kind],
            "first": first,
            "jobs": self._share,
        }
        env = os.environ | {"PYTHONPATH": str(ADAPTERS), "TRIAL": json.dumps(orders)}
        with (self._folder / f"{name}.log").open("w") as log:
            child = running(self.system.command, env=env, cwd=self._folder, stdin=subprocess.PIPE, stderr=log)
            self._children[name] = self.enter_context(child)
        return self._children[name]

    def _answer(self, name: str) -> list[float]:
        self._wait("send its jobs", lambda: self._has(f"{name}.json"))
        return json.loads((self._folder / f"{name}.json").read_text())

    def _wait(self, to: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for name, child in self._children.items():
                if child.poll() is not None and not self._has(f"{name}.json"):
                    raise RuntimeError(f"its {name} ended with status {child.returncode}\n{self._logs()}")
            if time.monotonic() > deadline:
                raise RuntimeError(f"it did not {to} in {PATIENCE} s\n{self._logs()}")
            time.sleep(0.02)

    def _logs(self) -> str:
        return "".join(path.read_text()[-1500:] for path in self._folder.glob("*.log"))
