"""These run only in the environment that has each dependency at its lowest version. `make test-lowest` builds it."""

import subprocess
import sys
import tomllib
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
DECLARED = map(Requirement, chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()))
LOWER_BOUNDS = [
    (requirement.name, bound.version)
    for requirement in DECLARED
    for bound in requirement.specifier
    if bound.operator == ">=" and (not requirement.marker or requirement.marker.evaluate())
]
SETTINGS = """
INSTALLED_APPS = ["treadle.integrations.django"]
TASKS = {"default": {"BACKEND": "treadle.integrations.django.Backend", "OPTIONS": {"include": ["jobs"]}}}
"""


@pytest.mark.parametrize(("name", "bound"), LOWER_BOUNDS)
def test_the_version_under_test_is_the_declared_one(name, bound):
    """If another package forces a later version, then the declared one is never tested, so the bound must rise."""
    assert Version(version(name)) == Version(bound)


def test_a_django_project_runs_a_task(tmp_path):
    """This is also the one test of Django 5.2 on a Python that could run Django 6."""

    def manage(*args):
        command = [sys.executable, "-m", "django", *args, "--settings", "settings"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "jobs.py").write_text("from django_tasks import task\n@task\ndef double(n): return 2 * n")
    result_id = manage("shell", "-v0", "-c", "from jobs import double; print(double.enqueue(21).id)")
    manage("treadle_worker", "--burst")
    read = f"from jobs import double; print(double.get_result({result_id!r}).return_value)"
    assert manage("shell", "-v0", "-c", read) == "42"
