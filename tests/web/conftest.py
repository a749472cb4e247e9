"""An app with a few tasks, served on a free loopback port."""

from dataclasses import dataclass
from typing import Any

import httpx2
import pytest

from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access
from treadle.web.client import Client
from treadle.web.server import Server


@dataclass
class Point:
    x: int
    y: int


@pytest.fixture(autouse=True)
def _no_outside_token(monkeypatch):
    monkeypatch.delenv("TREADLE_TOKEN", raising=False)
    monkeypatch.delenv("TREADLE_READ_TOKEN", raising=False)


@pytest.fixture
def url(request, tmp_path):
    """Routes are the same on every engine, so a test uses memory unless it names others."""
    match getattr(request, "param", "memory"):
        case "redis" | "postgres" as engine:
            return request.getfixturevalue(f"{engine}_url")
        case "sqlite":
            return f"sqlite:///{tmp_path}/treadle.db"
    return "memory://"


@pytest.fixture
def tasks(app):
    @app.task(name="add")
    def add(a: int, b: int = 1) -> int:
        return a + b

    @app.task(name="echo")
    def echo(value: Any = None):
        return value

    @app.task(name="norm", queue="geometry")
    def norm(point: Point) -> int:
        return abs(point.x) + abs(point.y)

    @app.task(name="fail", retries=0)
    def fail(reason: str):
        raise RuntimeError(reason)


@pytest.fixture
def serve(app, tasks):
    """Starts a server with these options of `Access`, and gives an HTTP client for it."""
    started = []

    def start(bound_to="127.0.0.1", **access):
        server = Server(FullSite(app, Access(app, bound_to=bound_to, **access)), "127.0.0.1", 0)
        server.start()
        started.append((server, http := httpx2.Client(base_url=server.url, trust_env=False, verify=False)))
        return http

    yield start
    for server, http in started:
        http.close()
        server.stop()


@pytest.fixture
def http(serve):
    return serve()


@pytest.fixture
def client(http):
    with Client(str(http.base_url)) as client:
        yield client
