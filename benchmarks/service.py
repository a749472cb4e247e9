"""The Service beside decentral-service 1.1.0, over HTTP and in process; and its listings with many jobs stored.

Each trial has a process of its own. The peer is installed under .venv-bench/ on first use.
"""

import argparse
import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import medians, redis_server, running, wait_until
from benchmarks.rows import Row, print_rows

PEER = "decentral-service"
PEER_HOME = Path(".venv-bench", PEER)
CONNECTIONS = 16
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


def make_service(system, **options):
    if system == PEER:
        from decentral_service import DecentralService

        logging.disable(logging.INFO)
        service = DecentralService(host="127.0.0.1", **options)
    else:
        from treadle import Service

        service = Service(host="127.0.0.1", **options)
    service.worker_pool.add_task_handler("nothing", lambda data, task: None)
    return service


def serve(system, port):
    service = make_service(system, port=int(port))
    service.set("key", {"name": "Ada", "visits": 3})
    with service:
        threading.Event().wait()


def submit_and_run(system, tasks):
    """Prints tasks a second, from the first submission until the store shows the last one completed."""
    with make_service(system, enable_api=False) as service:
        start, waves = time.perf_counter(), int(tasks) // WAVE
        for _ in range(waves):
            wave = [{"n": n} for n in range(WAVE)]  # kept alive: the peer makes ids from their addresses
            last = [service.submit_task("nothing", data) for data in wave][-1]
            while service.get_task_status(last)["status"] != "completed":
                time.sleep(0.001)
        print(waves * WAVE / (time.perf_counter() - start))


def submit_beside_busy_handler(system):
    """Prints submissions a second while one handler computes without a pause."""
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
        print(count / (time.perf_counter() - start))
        over.set()


def child(system, *words):
    environment = os.environ | ({"PYTHONPATH": str(PEER_HOME)} if system == PEER else {})
    return {"command": [sys.executable, "-m", __spec__.name, "--child", *map(str, words)], "env": environment}


def in_process(system, trial, *words):
    started = child(system, trial.__name__, system, *words)
    return float(subprocess.check_output(started["command"], env=started["env"]))


async def load(port, request, seconds):
    """Answers a second. Each caller keeps its connection for as long as the server does."""
    answered, end = 0, time.perf_counter() + seconds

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
    return answered / seconds


def over_http(system, line, body=None, seconds=1.5):
    import uvloop

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    content = "" if body is None else json.dumps(body)
    headers = f"Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    with running(**child(system, "serve", system, port)) as server:
        wait_until(listening, server)
        request = f"{line} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode()
        uvloop.run(load(port, request, 0.2))
        return uvloop.run(load(port, request, seconds))


def slowest_listing(url, jobs):
    """A tenth of the jobs have completed. The rest wait, over ten tasks and three priorities."""
    import httpx2

    import treadle

    service = treadle.Service(port=0, max_workers=0, url=url)
    for number in range(10):
        service.app.task(name=f"task-{number}", priority=number % 3)(lambda n: n).map(range(jobs // 10))
        if number == 0:
            service.app.worker().run(burst=True)
    with service, httpx2.Client(base_url=service.api_server.url, trust_env=False) as http:

        def milliseconds(path):
            return http.get(path).raise_for_status().elapsed.total_seconds() * 1000

        times = medians({path: partial(milliseconds, path) for path in LISTINGS})
    slowest = max(times, key=times.get)
    return Row.limit(f"{url.partition(':')[0]}, slowest listing ({slowest}), ms", times[slowest], 100)


def listings(engine, jobs):
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis:
        return slowest_listing({"sqlite": f"sqlite:///{folder}/jobs.db", "redis": redis}[engine], jobs)


def main():
    if sys.argv[1:2] == ["--child"]:
        return globals()[sys.argv[2]](*sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help="get, post, run, busy, sqlite or redis; by default all")
    parser.add_argument("--tasks", type=int, default=50_000)
    parser.add_argument("--stored", type=int, default=1_000_000)
    options = parser.parse_args()
    if not PEER_HOME.exists():
        install = ["pip", "install", "-q", "--target", PEER_HOME, f"{PEER}==1.1.0", "requests"]
        subprocess.check_call([sys.executable, "-m", "uv", *install])
    task = {"type": "nothing", "data": {"n": 1}}
    comparisons = {
        "get": ("GET /storage/<key>, requests/s", 8, over_http, "GET /storage/key"),
        "post": ("POST /tasks, requests/s", 5, over_http, "POST /tasks", task),
        "run": ("submit and run, tasks/s", 2, in_process, submit_and_run, options.tasks),
        "busy": ("submit beside a busy handler, tasks/s", 0.5, in_process, submit_beside_busy_handler),
    }

    def measure(name):
        if name not in comparisons:
            return listings(name, options.stored)
        what, target, trial, *words = comparisons[name]
        rates = medians({system: partial(trial, system, *words) for system in ("treadle", PEER)})
        return Row(what, rates["treadle"], PEER, rates[PEER], target)

    return print_rows(list(map(measure, options.trials or [*comparisons, "sqlite", "redis"])))


if __name__ == "__main__":
    main()
