"""The example project, through manage.py and real worker processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples/integrations/django_shop"
MORE_TASKS = """
@task(isolate=True)
def count() -> Undefined:  # Since Python 3.14, an annotation can name what is not defined.
    return Order.objects.count()
"""
BROKEN_ALIAS = 'TASKS["broken"] = {"BACKEND": "not_installed.Backend"}'
ENQUEUE = "from shop.tasks import *; place_order('tea'); print(count.enqueue().id)"
READ = "from django.tasks import *; print(default_task_backend.get_result({!r}).return_value)"


def test_the_command_runs_the_projects_tasks(tmp_path):
    def manage(*args):
        env = {name: value for name, value in os.environ.items() if name != "TREADLE_URL"}
        done = subprocess.run(
            [sys.executable, "manage.py", *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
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
