"""Memory, threads and descriptors of a producer, a supervisor and its worker over many mixed jobs."""

import argparse
import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import treadle
from benchmarks.chaos.processes import Machine, Server
from benchmarks.chaos.proxy import Proxy
from benchmarks.harness import print_table, wait_until

ROUND = 10_000
app = treadle.App("memory://")


@app.task(name="plain")
def plain(value):
    return value


@app.task(name="awaited", queue="async", timeout=60)
async def awaited(value):
    treadle.current_job().advance()
    return value


@app.task(name="broken", retries=1, backoff=treadle.constant(0))
def broken(value):
    raise OSError(value)


@app.task(name="overdue", retries=0, timeout=0.01)
async def overdue():
    await asyncio.sleep(60)


@app.task(name="isolated", isolate=True)
def isolated(value):
    return value


def produce_round() -> None:
    plain.using(delay=10**6).map(range(1000))  # on top of the round: these never fall due
    plain.map(range(6000))
    awaited.map(range(3000))
    plain.using(delay=0.05, priority=3).map(range(800))
    plain.map([bytes(5000)] * 50)
    broken.map(range(100))
    overdue.enqueue_many([()] * 10)
    for number in range(38):
        plain.using(id=f"{time.monotonic()}").enqueue(number)
    isolated.enqueue(1).result(60)
    asyncio.run(awaited.aenqueue(1)).result(60)


def is_calm() -> bool:
    return not any(queue.counts["pending"] or queue.counts["processing"] for queue in app.queues())


def usage(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 2**20:.1f} / {process.num_threads()} / {process.num_fds()}"


def measure(engine: str, jobs: int, stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    url, proxy = f"sqlite:///{folder}/treadle.db", None
    if engine == "redis":
        stack.callback((server := Server(folder).start()).kill)
        stack.callback((proxy := Proxy(server.port)).close)
        url = proxy.url
    app.bind(url)
    stack.callback(app.close)
    command = ("-m", "treadle", "worker", "benchmarks.endurance:app", "--url", url)
    stack.callback((machine := Machine("worker", url, folder / "ledger", *command).start()).kill)
    rows, rounds = [], jobs // ROUND
    for done in range(1, rounds + 1):
        if proxy:
            proxy.cut()
        produce_round()
        wait_until(is_calm, machine.process)
        if done in (rounds // 10, rounds // 4, rounds // 2, 3 * rounds // 4, rounds):
            (child,) = machine.children()
            processes = (psutil.Process(), psutil.Process(machine.process.pid), child)
            rows.append([f"{done * ROUND:,} jobs", *map(usage, processes), str(child.pid)])
    print_table(
        [f"{engine}: MiB / threads / descriptors", "producer", "supervisor", "worker", "its pid"], rows
    )


if __name__ == "__main__":
    from benchmarks import endurance  # under its own name, which is how workers import it

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["sqlite", "redis"])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    with ExitStack() as stack:
        endurance.measure(**vars(parser.parse_args()), stack=stack)
