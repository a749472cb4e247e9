"""Runs the Django suite twice. Python 3.11 has Django 5.2 and the backport, and Python 3.14 has Django 6."""

import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parent / "django_suite"
NEWEST = Path(__file__).parents[2] / ".venv-3.14/bin/python"


@pytest.mark.parametrize("python", [Path(sys.executable), NEWEST], ids=["this Python", "Python 3.14"])
def test_the_django_suite(python):
    assert python.exists(), "Run `make .venv-3.14/installed` first."
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", SUITE, SUITE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
