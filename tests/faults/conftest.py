"""Sites for fault tests: with no store yet, on SQLite, and on each engine that processes can share."""

from contextlib import ExitStack

import pytest

from tests.faults.sites import Site


@pytest.fixture
def bare_site(tmp_path, namespace):
    with ExitStack() as stack:
        site = Site(tmp_path, namespace, stack)
        yield site
    for machine in site.machines:
        print(f"--- {machine.name}\n{machine.output()[-4000:]}")  # shown if the test failed


@pytest.fixture
def site(bare_site, tmp_path):
    """For what the engine plays no part in."""
    return bare_site.use(f"sqlite:///{tmp_path}/treadle.db")


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def each_site(request):
    if request.param == "sqlite":
        return request.getfixturevalue("site")
    return request.getfixturevalue("bare_site").use(request.getfixturevalue(f"{request.param}_url"))
