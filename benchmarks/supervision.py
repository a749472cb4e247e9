"""What `treadle worker` costs in speed, and how soon a killed worker's job runs again, with default settings."""

import argparse
import os
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.chaos import tasks
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.processes import Machine, Server
from benchmarks.harness import medians, wait_until
from benchmarks.rows import Row, print_rows

app = tasks.app
SUPERVISED = ("-m", "treadle", "worker", "benchmarks.supervision:app")
IN_PROCESS = (
    "-c",
    "import sys; from benchmarks.supervision import app; app.bind(sys.argv[2]); app.worker().run()",
)


@app.task(name="noop")
def noop(number):
    pass


@contextmanager
def fresh_store(engine: str):
    """Yields its ledger, and a function that starts a worker on it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, ledger = f"sqlite:///{folder}/treadle.db", Ledger(folder / "ledger")
        if engine == "redis":
            stack.callback((server := Server(folder).start()).kill)
            url = server.url
        app.bind(url)
        stack.callback(app.close)

        def start(command):
            machine = Machine("worker", url, ledger.path, *command, "--url", url).start()
            stack.callback(machine.kill)
            return machine

        yield ledger, start


def drain_rate(engine: str, command: tuple[str, ...], jobs: int) -> float:
    with fresh_store(engine) as (_, start):
        first, *_, last = noop.map(range(jobs))
        start(command)
        last.result(120)
        return jobs / (last.info().finished_at - first.info().started_at).total_seconds()


def recovery(engine: str, whole_machine: bool) -> float:
    with fresh_store(engine) as (ledger, start):
        tasks.in_thread.enqueue("job", 600)
        victim = start(SUPERVISED)
        wait_until(lambda: ledger.lines("start"), victim.process)
        survivor = victim
        if whole_machine:
            survivor = start(SUPERVISED)
            wait_until(lambda: ledger.lines("up")[1:], survivor.process)
        killed = time.monotonic()
        victim.kill() if whole_machine else os.kill(ledger.lines("start")[0].pid, signal.SIGKILL)
        wait_until(lambda: ledger.lines("start")[1:], survivor.process)
        return ledger.lines("start")[1].time - killed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["drain", "recovery"])
    parser.add_argument("engine", choices=["sqlite", "redis"])
    parser.add_argument("--jobs", type=int, default=100_000)
    options = parser.parse_args()
    if options.what == "drain":
        ways = {"supervised": SUPERVISED, "in process": IN_PROCESS}
        rates = medians({way: partial(drain_rate, options.engine, ways[way], options.jobs) for way in ways})
        print_rows([Row("jobs/s, supervised", rates["supervised"], "in process", rates["in process"], 0.9)])
    else:
        process = max(recovery(options.engine, whole_machine=False) for _ in range(5))
        machine = recovery(options.engine, whole_machine=True)
        print_rows(
            [
                Row.limit("killed process, worst of 5, s", process, 1),
                Row.limit("killed machine, s", machine, 15),
            ]
        )


if __name__ == "__main__":
    main()
