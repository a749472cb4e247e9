"""Django 6 does not run on Python 3.11, so its tests run in the Python 3.14 environment, which `make test` builds."""

import subprocess
from pathlib import Path

SUITE = Path(__file__).parent / "django_suite"
PYTHON = Path(__file__).parents[2] / ".venv-3.14/bin/python"


def test_the_django_suite():
    assert PYTHON.exists(), "Run `make .venv-3.14/installed` first."
    command = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", SUITE, SUITE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
