"""Times every page of the dashboard over HTTP, with a million jobs stored.

python -m benchmarks.dashboard [sqlite | redis | memory] [--jobs N]
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import httpx2

import treadle
from benchmarks.harness import figure, print_table, redis_server
from treadle.web.access import Access
from treadle.web.server import Server
from treadle.web.site import Site

LIMIT_MS = 100
QUEUES, TASKS = 10, 4


@contextmanager
def filled(app: treadle.App, count: int) -> Iterator[list[str]]:
    """Gives the paths to time. One queue's jobs have run, and the other queues are paused."""

    def work(number):
        if number % 100 == 0:
            logging.getLogger("bench").warning("About to fail on %d", number)
            raise ValueError(number)
        return number

    tasks = [app.task(name=f"task{number}", retries=0)(work) for number in range(TASKS)]
    for queue in range(QUEUES):
        for priority, task in enumerate(tasks):
            placed = task.using(queue=f"queue{queue}", priority=priority, delay=86_400 if queue == 1 else 0)
            placed.map(range(count // QUEUES // TASKS))
        if queue:
            app.queue(f"queue{queue}").pause()
    app.worker().run(burst=True)
    app.store.set_many({f"user:{number}": number for number in range(count // 10)})
    app.priority_queue("books").push_many((str(number), number) for number in range(count // 10))
    app.pipe("orders").register_messages(
        {"receiver": {"name": "orders", "id": number % 1000}, "action": {"type": str(number)}}
        for number in range(count // 100)
    )
    held = tasks[0].using(queue="queue2")
    workflow = treadle.gather([held.prepare(number) for number in range(count // 100)]).then(held).enqueue()
    for number in range(100):
        app.schedules.add(f"schedule{number}", held.prepare(number), cron="0 3 1 1 *")
    with app.worker(id="bench"):
        while not app.workers():
            time.sleep(0.01)
        yield [
            "/",
            "/?span=24h",
            "/jobs",
            "/jobs?state=failed",
            "/jobs?state=completed&order=asc",
            "/jobs?state=pending&sort=priority",
            "/jobs?queue=queue5&task=task2",
            "/jobs?offset=5000",
            f"/job?id={app.jobs(state='failed', limit=1).items[0].id}",
            f"/job?id={workflow.id}",
            "/queues",
            "/queue?name=queue0",
            "/workers",
            "/worker?id=bench",
            "/schedules",
            "/schedule?name=schedule7",
            "/store",
            "/store?pattern=*absent",
            "/key?name=user:7",
            "/priority-queues",
            "/priority-queue?name=books",
            "/pipes",
            "/pipe?name=orders",
            "/pipe/members?name=orders&id=7",
        ]


def time_page(http: httpx2.Client, path: str) -> list[str]:
    """The first request also compiles the page's templates."""
    first, *rest = (http.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(8))
    median = statistics.median(rest)
    verdict = "met" if median <= LIMIT_MS else "MISSED"
    return [path, figure(first), figure(median), f"{median / LIMIT_MS:.2f}x", verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", nargs="?", choices=["sqlite", "redis", "memory"], default="sqlite")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    options = parser.parse_args()
    logging.basicConfig(handlers=[logging.NullHandler()])
    with ExitStack() as stack:
        urls = {
            "sqlite": lambda: f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/bench.db",
            "redis": lambda: stack.enter_context(redis_server()),
            "memory": lambda: "memory://",
        }
        app = treadle.App(urls[options.engine]())
        stack.callback(app.close)
        paths = stack.enter_context(filled(app, options.jobs))
        server = Server(Site(app, Access(app, "bench")), "127.0.0.1", 0)
        stack.callback(server.stop)
        server.start()
        http = httpx2.Client(base_url=server.url, headers={"authorization": "Bearer bench"}, trust_env=False)
        stack.enter_context(http)
        print(f"{app.jobs(limit=0).total:,} jobs on {options.engine}")
        print_table(
            ["", "first ms", "median ms", "of the limit", ""], [time_page(http, path) for path in paths]
        )


if __name__ == "__main__":
    main()
