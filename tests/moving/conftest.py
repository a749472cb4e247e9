"""Stores of every kind to move between."""

import uuid

import pytest

import treadle
from tests.structures.conftest import cluster_nodes, cluster_url  # noqa: F401


@pytest.fixture
def new_app(request, tmp_path):
    """Makes an app on an empty namespace of the named engine."""
    apps = []

    def make(engine):
        if engine in ("redis", "cluster", "postgres"):
            url = request.getfixturevalue(f"{engine}_url")
        else:
            url = "memory://" if engine == "memory" else f"sqlite:///{tmp_path}/{len(apps)}.db"
        apps.append(treadle.App(url, namespace=f"test-{uuid.uuid4().hex[:12]}"))
        return apps[-1]

    yield make
    for app in apps:
        app.close()
