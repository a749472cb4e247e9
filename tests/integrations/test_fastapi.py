"""The worker in a FastAPI app's lifespan."""

import asyncio
import os
import socket
import sys
from contextlib import asynccontextmanager

import httpx2
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from benchmarks.harness import running
from tests.support import eventually
from treadle.integrations.fastapi import add_worker


def test_jobs_run_on_the_servers_loop_and_end_inside_its_lifespan(app):
    order = []

    @asynccontextmanager
    async def lifespan(_):
        order.append(asyncio.get_running_loop())
        yield {"greeting": "hello"}
        order.append("closed")

    @app.task
    async def work():
        order.append(asyncio.get_running_loop())
        await asyncio.sleep(0.05)
        order.append("worked")

    api = FastAPI(lifespan=lifespan)
    add_worker(api, app, queues=iter(["default"]))

    @api.post("/")
    async def submit(request: Request):
        await work.aenqueue()
        return request.state.greeting

    for _ in range(2):
        order.clear()
        with TestClient(api) as client:
            assert client.post("/").json() == "hello"
            eventually(lambda: len(order) > 1)
        assert order == [order[0], order[0], "worked", "closed"]
    assert app.jobs("completed").total == 2


def test_the_example():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "examples.integrations.web_and_worker:api"]
        env = os.environ | {"TREADLE_URL": "memory://", "TREADLE_TOKEN": "t"}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            running([*command, "--fd", str(listener.fileno())], env=env, pass_fds=[listener.fileno()]),
            httpx2.Client(base_url=url, timeout=60, trust_env=False) as http,
        ):
            link = http.post("/greetings?name=Ann").json()["result"]
            assert http.get(link, headers={"authorization": "Bearer t"}).json()["result"] == "Hello, Ann"
