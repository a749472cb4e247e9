"""Fixtures for every test: real servers, and an app on each engine."""

import gc
import signal
import uuid

import pytest

import treadle
from benchmarks.harness import redis_server
from benchmarks.postgres import NO_DURABILITY, postgres_server


@pytest.fixture(autouse=True, scope="session")
def _default_sigint():
    """Let Ctrl-C work in the tests and in every process that they start.

    A shell starts a background command with SIGINT ignored, and its children inherit that. They do not inherit a
    handler, so with one installed here they start with the signal's default action.
    """
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _no_outside_store(monkeypatch):
    monkeypatch.delenv("TREADLE_URL", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(scope="session")
def redis_url():
    """Shared by many tests, so keep to your own namespace. A missing redis-server fails; it never skips."""
    with redis_server() as url:
        yield url


@pytest.fixture(scope="session")
def _shared_postgres():
    with postgres_server(*NO_DURABILITY) as server:
        yield server


@pytest.fixture(scope="module")
def postgres_url(_shared_postgres):
    """Shared by the tests of a module, so keep to your own namespace. Its role owns the database, and is no superuser.

    Each module has a new database, since PostgreSQL slows down when many schemas have functions of the same name.
    """
    name = f"app_{uuid.uuid4().hex[:12]}"
    _shared_postgres.run_sql(f"CREATE DATABASE {name} OWNER app")
    return f"{_shared_postgres.url.removesuffix('app')}{name}"


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def url(request, tmp_path):
    if request.param in ("redis", "postgres"):
        return request.getfixturevalue(f"{request.param}_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/treadle.db"


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def app(url, namespace):
    app = treadle.App(url, namespace=namespace)
    yield app
    app.close()


def pytest_collection_finish():
    """Spare every later garbage collection the thousands of tests, and the libraries that they import."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report):
    """Some tests log lone surrogates on purpose, and xdist cannot send those between processes."""
    report.sections = [
        (name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections
    ]
