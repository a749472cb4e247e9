"""A process that serves the app, and beside it a bare Starlette route to compare with."""

import contextlib
import os
import sys
from collections.abc import Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.environments import PROJECT
from benchmarks.features import tasks
from benchmarks.harness import free_port, listening, running, wait_until
from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access
from treadle.web.server import Server

TOKEN = "bench"


@contextlib.contextmanager
def serving(url: str, worked: bool) -> Iterator[tuple[str, str]]:
    """Seeds the store, and if `worked` runs a worker too. Yields the app's address and the bare route's."""
    ports = free_port(), free_port()
    command = [sys.executable, "-c", f"from {__name__} import serve; serve(*{ports}, {worked})"]
    with running(command, cwd=PROJECT, env=os.environ | {"TREADLE_URL": url}) as server:
        wait_until(lambda: all(map(listening, ports)), server)
        yield tuple(f"http://127.0.0.1:{port}" for port in ports)


@contextlib.contextmanager
def seeded(worked: bool) -> Iterator[None]:
    tasks.seed()
    with tasks.app.worker() if worked else contextlib.nullcontext():
        yield


def serve(port: int, bare_port: int, worked: bool) -> None:
    async def answer(request):
        return JSONResponse({"changed": 1})

    with seeded(worked):
        Server(FullSite(tasks.app, Access(tasks.app, TOKEN)), "127.0.0.1", port).start()
        uvicorn.run(Starlette(routes=[Route("/", answer)]), port=bare_port, log_level="warning")
