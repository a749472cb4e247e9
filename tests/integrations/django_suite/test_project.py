"""The example project and the code of the manual's Django page, through manage.py and real worker processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import django
import pytest

from tests.integrations.django_suite.framework import NAME

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/integrations/django_shop"
BLOCKS = re.findall(
    r"^```python\n(.*?)^```$", (ROOT / "docs/guides/integrations/django.md").read_text("utf-8"), re.M | re.S
)
MORE_TASKS = """
@task(isolate=True)
def count() -> {}:
    return Order.objects.count()
""".format(
    "Undefined" if sys.version_info >= (3, 14) else "int"
)  # An annotation may name what is not defined.
BROKEN_ALIAS = 'TASKS["broken"] = {"BACKEND": "not_installed.Backend"}'
ENQUEUE = "from shop.tasks import *; place_order('tea'); print(count.enqueue().id)"
READ = "from shop.tasks import count; print(count.get_result({!r}).return_value)"
WORK = "from treadle.integrations.django import get_app; get_app().worker().run(burst=True); result.refresh()"
ON_THE_BACKPORT = f"""
import django_tasks.exceptions, django_tasks.signals, pytest
from django.tasks.signals import task_finished
from shop.tasks import double

heard = []
for signal in (task_finished, django_tasks.signals.task_finished):
    signal.connect(lambda task_result, **_: heard.append(task_result.return_value), weak=False)
result = double.using(lane="a").enqueue(21)
{WORK}
assert (result.status, heard) == (django_tasks.TaskResultStatus.SUCCESSFUL, [42, 42])
for package in (django_tasks, __import__("django.tasks").tasks):
    with pytest.raises(package.exceptions.TaskResultDoesNotExist):
        django_tasks.default_task_backend.get_result("nothing")
"""


@pytest.fixture
def manage(tmp_path):
    """Copies the example project, and gives a function that runs its manage.py."""

    def manage(*args):
        env = {name: value for name, value in os.environ.items() if name != "TREADLE_URL"}
        done = subprocess.run(
            [sys.executable, "manage.py", *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
    return manage


@pytest.mark.parametrize("immediate", [False, True], ids=["Treadle", "ImmediateBackend"])
def test_the_first_example_of_the_docs(manage, tmp_path, immediate):
    settings, tasks, use = BLOCKS[:3]
    if immediate:
        settings += f'TASKS["default"]["BACKEND"] = "{NAME}.backends.immediate.ImmediateBackend"'
    (tmp_path / "shop/settings.py").write_text(settings)
    (tmp_path / "shop/tasks.py").write_text(tasks)
    script = "\n".join([use, "" if immediate else WORK, "print(result.return_value)"])
    assert manage("shell", "-v0", "-c", script) == (0, "Order 7 has shipped\n")


def test_the_test_case_of_the_docs_passes_under_manage_py_test(manage, tmp_path):
    (tmp_path / "shop/tests.py").write_text(next(block for block in BLOCKS if "(TestCase)" in block))
    code, output = manage("test")
    assert code == 0 and "Ran 1 test" in output, output
    assert not (tmp_path / "treadle.db").exists()


@pytest.mark.skipif(django.VERSION < (6,), reason="The whole suite uses the backport here.")
def test_a_project_on_django_6_can_still_import_from_the_backport(manage, tmp_path):
    tasks = "from django_tasks import task\n@task(retries=1)\ndef double(n): return 2 * n"
    (tmp_path / "shop/tasks.py").write_text(tasks)
    assert manage("shell", "-v0", "-c", ON_THE_BACKPORT) == (0, "")


def test_the_command_runs_the_projects_tasks(manage, tmp_path):
    with (tmp_path / "shop/tasks.py").open("a") as tasks:
        tasks.write(MORE_TASKS)
    manage("migrate", "--run-syncdb")
    counted = manage("shell", "-v0", "-c", ENQUEUE)[1].strip()
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write(BROKEN_ALIAS)
    code, output = manage("treadle_worker", "-v", "1", "--burst", "-c", "1")
    assert code == 0 and "Shipped tea" in output, output
    assert 'TASKS["broken"] cannot be loaded' in output
    code, output = manage("shell", "-v0", "-c", READ.format(counted))
    assert code == 0 and output.startswith("1\n")
    code, output = manage("treadle_worker", "--processes", "0")
    assert code == 1 and "CommandError: --processes" in output
    code, output = manage("treadle_worker", "--backend", "broken")
    assert code == 1 and output.startswith("CommandError: Could not find backend 'not_installed.Backend'")
