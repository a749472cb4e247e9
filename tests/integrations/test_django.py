"""Django 6 needs Python 3.12, so its tests have an environment of their own, which `make test` builds."""

import subprocess
from pathlib import Path

SUITE = Path(__file__).parent / "django_suite"
PYTHON = Path(__file__).parents[2] / ".venv-django/bin/python"


def test_the_django_suite():
    assert PYTHON.exists(), "Run `make .venv-django/installed` first."
    command = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", SUITE, SUITE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
