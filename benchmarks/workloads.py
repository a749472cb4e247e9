"""Workloads that nothing was tuned to, each beside a baseline from the same run or from arithmetic."""

import argparse
import asyncio
import dataclasses
import logging
import random
import time

import treadle
from benchmarks.flow import ROW, Trial, store
from benchmarks.harness import figure, print_table, rate

NAP = 0.01


@dataclasses.dataclass
class Item:
    sku: str
    count: int


@dataclasses.dataclass
class Order:
    customer: int
    items: list[Item]


def plain(trial):
    return [trial.task.prepare(*ROW)] * 50_000


def of_size(size):
    return lambda trial: (
        [trial.task.prepare(1.0, "x" * size)] * max(20, min(20_000, 200_000_000 // size // 2))
    )


def nested(trial):
    @trial.app.task
    def ship(order: Order) -> None:
        trial.body(*ROW)

    return (ship.prepare(Order(number, [Item("a", 1), Item("b", 2)])) for number in range(20_000))


def many_tasks(trial):
    tasks = [trial.app.task(name=f"task{number}")(trial.body) for number in range(200)]
    return (tasks[number % 200].prepare(*ROW) for number in range(30_000))


def many_queues(trial):
    tasks = [trial.task.using(queue=f"queue{number}") for number in range(200)]
    return (tasks[number % 200].prepare(*ROW) for number in range(30_000))


def random_priorities(trial):
    return (trial.task.using(priority=random.randrange(1000)).prepare(*ROW) for _ in range(30_000))


def half_failing_once(trial):
    @trial.app.task(backoff=treadle.constant(0))
    def flaky(number: int) -> None:
        if number % 2 and treadle.current_job().attempt == 1:
            raise ValueError(number)
        trial.body(*ROW)

    return map(flaky.prepare, range(20_000))


def napping_threads(trial):
    @trial.app.task
    def nap() -> None:
        time.sleep(NAP)
        trial.body(*ROW)

    return [nap.prepare()] * 10_000


def napping_tasks(trial):
    @trial.app.task
    async def nap() -> None:
        await asyncio.sleep(NAP)
        trial.body(*ROW)

    return [nap.prepare()] * 50_000


WORKLOADS = {  # name: its calls, its slots, and the most jobs a second that arithmetic allows
    "plain": (plain, 16, None),
    "1 KiB arguments": (of_size(2**10), 16, None),
    "10 KiB": (of_size(10 * 2**10), 16, None),
    "1 MiB": (of_size(2**20), 16, None),
    "10 MiB": (of_size(10 * 2**20), 16, None),
    "nested dataclasses": (nested, 16, None),
    "200 tasks": (many_tasks, 16, None),
    "200 queues": (many_queues, 16, None),
    "random priorities": (random_priorities, 16, None),
    "half fail once": (half_failing_once, 16, None),
    "10 ms sleeps, 64 threads": (napping_threads, 64, 64 / NAP),
    "10 ms sleeps, 1,000 async": (napping_tasks, 1000, 1000 / NAP),
}


def measure(url, make_calls, slots):
    trial = Trial(url)
    calls, started = make_calls(trial), time.perf_counter()
    jobs = len(trial.task.enqueue_many(calls))
    return jobs / (time.perf_counter() - started), trial.drain(jobs, concurrency=slots)


def results_one_by_one(url, count=500):
    trial = Trial(url)
    with trial.app.worker():
        return rate(count, lambda: [trial.task.enqueue(*ROW).result() for _ in range(count)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["sqlite", "redis"])
    logging.disable(logging.WARNING)
    for engine in parser.parse_args().engines:
        rows, usual = [], None
        for name, (make_calls, slots, ceiling) in WORKLOADS.items():
            with store(engine) as url:
                enqueued, drained = measure(url, make_calls, slots)
            usual = usual or drained
            beside = f"{drained / (ceiling or usual):.2g}x {'the ceiling' if ceiling else 'plain'}"
            rows.append([name, figure(enqueued), figure(drained), beside])
        with store(engine) as url:
            rows.append(["results awaited one by one", "", figure(results_one_by_one(url)), ""])
        print_table([engine, "enqueued/s", "drained/s", ""], rows)


if __name__ == "__main__":
    main()
