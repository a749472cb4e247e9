"""Every page of the dashboard over HTTP, with a million jobs stored."""

import logging
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import httpx2

import treadle
from benchmarks.cases import ENGINES, Case, Plan, apart
from benchmarks.harness import empty_store
from benchmarks.rows import Row
from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access
from treadle.web.server import Server

JOBS, LIMIT_MS = 1_000_000, 100
QUEUES, TASKS = 10, 4


@contextmanager
def filled(app: treadle.App, count: int) -> Iterator[dict[str, str]]:
    """Gives the paths to time, by name. One queue's jobs have run, and the other queues are paused."""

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
        paths = [
            "/",
            "/?span=24h",
            "/jobs",
            "/jobs?state=failed",
            "/jobs?state=completed&order=asc",
            "/jobs?state=pending&sort=priority",
            "/jobs?queue=queue5&task=task2",
            "/jobs?offset=5000",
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
        yield {path: path for path in paths} | {
            "/job, a failed one": f"/job?id={app.jobs(state='failed', limit=1).items[0].id}",
            f"/job, a gather of {count // 100:,}": f"/job?id={workflow.id}",
        }


def milliseconds(http: httpx2.Client, path: str) -> float:
    """The first request also compiles the page's templates, and is left out."""
    _, *rest = (http.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(8))
    return statistics.median(rest)


def pages(plan: Plan) -> Iterator[Row]:
    logging.basicConfig(handlers=[logging.NullHandler()])
    with ExitStack() as stack:
        app = treadle.App(stack.enter_context(empty_store(plan.engine)))
        stack.callback(app.close)
        paths = stack.enter_context(filled(app, JOBS))
        server = Server(FullSite(app, Access(app, "bench")), "127.0.0.1", 0)
        stack.callback(server.stop)
        server.start()
        http = httpx2.Client(base_url=server.url, headers={"authorization": "Bearer bench"}, trust_env=False)
        stack.enter_context(http)
        for name, path in paths.items():
            yield Row.limit(f"{name}, ms", milliseconds(http, path), LIMIT_MS, "HTTP")


CASES = apart(Case("pages", pages, ENGINES))
