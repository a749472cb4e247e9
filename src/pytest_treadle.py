"""The pytest plugin. Every pytest run loads it, so it stands outside the package and imports none of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from treadle import App
    from treadle.integrations.pytest import Jobs


@pytest.fixture
def treadle_app() -> "App":
    """The app under test. Override this fixture in conftest.py."""
    pytest.fail(
        "Treadle does not know which app to test. Add this to conftest.py:\n\n"
        "@pytest.fixture\ndef treadle_app():\n    return tasks.app",
        pytrace=False,
    )


@pytest.fixture
def treadle_jobs(treadle_app: "App") -> Iterator["Jobs"]:
    """Moves `treadle_app` to an empty store in memory for this test, and checks and runs its jobs."""
    from treadle.integrations.pytest import sandbox

    with sandbox(treadle_app) as jobs:
        yield jobs
