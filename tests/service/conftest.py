"""Services that stop with their test."""

import httpx2
import pytest

import treadle
from tests.support import eventually


@pytest.fixture
def make_service(monkeypatch):
    monkeypatch.delenv("TREADLE_TOKEN", raising=False)
    made = []

    def make(**options):
        made.append(treadle.Service(**{"port": 0, "enable_api": False} | options))
        return made[-1]

    yield make
    for service in made:
        service.stop()


@pytest.fixture
def service(make_service):
    """Not yet started."""
    return make_service()


@pytest.fixture
def http(service):
    """A client of `service`, which it starts."""
    service.enable_api = True
    service.start()
    with httpx2.Client(base_url=service.api_server.url, trust_env=False, verify=False) as http:
        yield http


@pytest.fixture
def ended(service):
    def status_at_end(task_id):
        eventually(lambda: service.is_task_id_available(task_id))
        return service.get_task_status(task_id)

    return status_at_end
