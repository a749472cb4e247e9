"""The Service beside decentral-service 1.1.0, over HTTP and in process; and its listings with many jobs stored."""

import asyncio
import contextlib
import json
import logging
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import httpx2
import uvloop

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.environments import PROJECT, folder_with
from benchmarks.harness import (
    empty_store,
    free_port,
    in_child,
    listening,
    medians,
    paired,
    running,
    wait_until,
)
from benchmarks.rows import Row

PEER = "decentral-service"
CONNECTIONS = 16
TASKS, STORED = 50_000, 1_000_000
WAVE = 5000  # the peer refuses a queue of over 10,000
LISTINGS = [
    "/api/v1/search",
    "/api/v1/search?state=completed&task=task-3&offset=1000",
    "/api/v1/search?sort=priority",
    "/api/v1/jobs",
    "/api/v1/queues",
    "/api/v1/workers",
    "/tasks",
    "/tasks?sort_by=priority",
    "/tasks?sort_by=status",
    "/tasks/search?status=pending",
    "/queue/stats",
    "/stats",
    "/metrics",
]
DEEP_PAGES = {
    f"page at {offset:,}, sort={sort}": f"/api/v1/search?sort={sort}&offset={offset}"
    for sort in ("created", "priority")
    for offset in (500_000, 900_000)
}


def make_service(system, **options):
    if system == PEER:
        sys.path.append(str(folder_with(PEER, f"{PEER}==1.1.0 requests")))
        from decentral_service import DecentralService

        logging.disable(logging.INFO)
        service = DecentralService(host="127.0.0.1", **options)
    else:
        service = treadle.Service(host="127.0.0.1", **options)
    service.worker_pool.add_task_handler("nothing", lambda data, task: None)
    return service


def serve(system, port):
    service = make_service(system, port=port)
    service.set("key", {"name": "Ada", "visits": 3})
    with service:
        threading.Event().wait()


def submit_and_run(system):
    """Tasks a second, from the first submission until the store shows the last one completed."""
    with make_service(system, enable_api=False) as service:
        start, waves = time.perf_counter(), TASKS // WAVE
        for _ in range(waves):
            wave = [{"n": n} for n in range(WAVE)]  # kept alive: the peer makes ids from their addresses
            last = [service.submit_task("nothing", data) for data in wave][-1]
            while service.get_task_status(last)["status"] != "completed":
                time.sleep(0.001)
        return waves * WAVE / (time.perf_counter() - start)


def submit_beside_busy_handler(system):
    """Submissions a second while one handler computes without a pause."""
    busy, over = threading.Event(), threading.Event()

    def compute(data, task):
        busy.set()
        while not over.is_set():
            sum(range(1000))

    with make_service(system, enable_api=False) as service:
        service.worker_pool.add_task_handler("compute", compute)
        service.submit_task("compute", 0)
        busy.wait()
        wave, start, count = [{"n": n} for n in range(WAVE)], time.perf_counter(), 0
        while count < WAVE and time.perf_counter() < start + 2:
            service.submit_task("nothing", wave[count])
            count += 1
        took = time.perf_counter() - start
        over.set()
        return count / took


async def load(port, request, seconds):
    """Answers a second. Each caller keeps its connection for as long as the server does."""
    answered, start = 0, time.perf_counter()
    end = start + seconds

    async def caller():
        nonlocal answered
        while time.perf_counter() < end:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = b""
            while time.perf_counter() < end and b"connection: close" not in head:
                writer.write(request)
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                if head.split()[1] != b"200":
                    raise RuntimeError(body)
                answered += 1
            writer.close()

    await asyncio.gather(*(caller() for _ in range(CONNECTIONS)))
    return answered / (time.perf_counter() - start)


@contextlib.contextmanager
def loaded(system, line, body):
    """Starts a server. Yields a trial, which gives its answers a second to this request."""
    port, content = free_port(), "" if body is None else json.dumps(body)
    headers = f"Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    request = f"{line} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode()
    program = f"from {__name__} import serve; serve({system!r}, {port})"
    with running([sys.executable, "-c", program], cwd=PROJECT) as server:
        wait_until(lambda: listening(port), server)
        uvloop.run(load(port, request, 0.2))
        yield lambda: uvloop.run(load(port, request, 0.25))


def over_http(line: str, body: object, target: float, plan: Plan) -> Iterator[Row]:
    with loaded("treadle", line, body) as ours, loaded(PEER, line, body) as theirs:
        mine, other = paired(ours, theirs, 5 * plan.rounds)
    yield Row(f"{line}, requests/s", mine, PEER, other, target, interface="HTTP")


def in_process(what: str, trial, target: float, plan: Plan) -> Iterator[Row]:
    rounds = [[in_child(trial, system) for system in ("treadle", PEER)] for _ in range(2 * plan.rounds)]
    mine, other = map(median, zip(*rounds, strict=True))
    yield Row(f"{what}, tasks/s", mine, PEER, other, target)


def listings(plan: Plan) -> Iterator[Row]:
    """A tenth of the jobs have completed. The rest wait, over ten tasks and three priorities."""
    with empty_store(plan.engine) as url:
        service = treadle.Service(port=0, max_workers=0, url=url)
        for number in range(10):
            service.app.task(name=f"task-{number}", priority=number % 3)(lambda n: n).map(range(STORED // 10))
            if number == 0:
                service.app.worker().run(burst=True)
        with service, httpx2.Client(base_url=service.api_server.url, trust_env=False, timeout=60) as http:

            def milliseconds(path):
                return http.get(path).raise_for_status().elapsed.total_seconds() * 1000

            paths = [*LISTINGS, *DEEP_PAGES.values()]
            times = medians({path: partial(milliseconds, path) for path in paths}, plan.rounds)
    for what, path in {"slowest listing": max(LISTINGS, key=times.get), **DEEP_PAGES}.items():
        yield Row.limit(f"{STORED:,} jobs: {what}, ms", times[path], 100, "HTTP")


MEMORY = ("memory",)
CASES = [
    Case("get", partial(over_http, "GET /storage/key", None, 8), MEMORY),
    Case("post", partial(over_http, "POST /tasks", {"type": "nothing", "data": {"n": 1}}, 5), MEMORY),
    Case("run", partial(in_process, "submit and run", submit_and_run, 2), MEMORY),
    Case(
        "busy", partial(in_process, "submit beside a busy handler", submit_beside_busy_handler, 0.5), MEMORY
    ),
    *apart(Case("listings", listings)),
]
