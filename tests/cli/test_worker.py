"""`treadle worker` finds the jobs that scripts enqueue, and says which it left."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, treadle

app = treadle.App()

@app.task(isolate=True)
def greet():
    print("hello")

if __name__ == "__main__":
    greet.enqueue()
    if "work" in sys.argv:
        app.worker().run(burst=True)
"""


def python(*words, cwd=None):
    ran = subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True, check=True)
    return ran.stdout + ran.stderr


@pytest.fixture
def package(project):
    (project / "shop").mkdir()
    (project / "shop/__init__.py").touch()
    (project / "shop/jobs.py").write_text(SCRIPT)


@pytest.mark.parametrize(
    ("folder", "script", "target"), [(".", "shop/jobs.py", "shop.jobs:app"), ("shop", "jobs.py", "jobs:app")]
)
def test_a_script_in_a_package_enqueues_under_the_name_that_the_worker_knows(package, folder, script, target):
    python(script, cwd=folder)
    assert "hello" in python("-m", "treadle", "worker", target, "--burst", cwd=folder)


def test_a_script_in_a_package_runs_its_own_isolated_tasks(package):
    assert "hello" in python("shop/jobs.py", "work")


def test_a_burst_names_the_jobs_that_it_could_not_take(tasks):
    tasks.add.enqueue(1)
    tasks.greet.map(["ann", "bob"])
    tasks.app.task_named("tasks.ad").enqueue(1)
    said = python("-m", "treadle", "worker", "tasks:app", "--burst", "--queues", "default")
    assert [line for line in said.splitlines() if line.startswith("Left")] == [
        "Left 1 job of tasks.ad on default: this app has no task of that name.",
        "Left 2 jobs of tasks.greet on mail: this worker serves only default.",
    ]
