"""What a notebook or a reloader does: it runs the same definitions again."""

import pytest

import treadle
from tests.support import drain

CELL = """
@app.task
def scale(number: int) -> int:
    return number * {factor}

@app.middleware
def count(job):
    seen.append({factor})
    yield

@app.on_enqueue
def stamp(job):
    job.headers["factors"] = job.headers.get("factors", "") + "{factor}"

@app.stream(into=scale, queue="streams")
def numbers():
    yield 1

app.every(3600, scale.prepare(1))
app.cron("0 3 * * *", scale.prepare({factor}), name="nightly")
app.group("scalers", concurrency={factor})
"""


@pytest.fixture
def url():
    return "memory://"


@pytest.fixture
def notebook(app):
    """Runs a cell, and returns the notebook's variables."""
    names = {"__name__": "notebook", "app": app, "seen": []}

    def run(cell):
        exec(compile(cell, "<cell>", "exec"), names)
        return names

    return run


def test_running_a_cell_again_replaces_what_it_declared(app, notebook):
    notebook(CELL.format(factor=2))
    names = notebook("\n\n" + CELL.format(factor=3))
    job = names["scale"].enqueue(5)
    drain(app, queues=["default"])
    assert (job.result(), job.info().headers, names["seen"]) == (15, {"factors": "3"}, [3])
    assert len(app.schedules.list()) == 2
    assert app.groups["scalers"].concurrency == 3


def test_a_running_worker_takes_up_the_new_definition(app, notebook):
    cell = "@app.task\ndef answer(): return {}"
    with app.worker():
        assert [notebook(cell.format(n))["answer"].enqueue().result(10) for n in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("adds_again", [True, False])
def test_a_reloaded_collection_replaces_its_tasks(app, notebook, adds_again):
    cell = "import treadle\ntasks = treadle.Tasks()\n@tasks.task\ndef answer(): return {}\n{}"
    notebook(cell.format(1, "app.add(tasks)"))
    job = notebook(cell.format(2, "app.add(tasks)" * adds_again))["answer"].enqueue()
    drain(app)
    assert job.result() == 2


@pytest.mark.parametrize(
    "cells",
    [
        ["@app.task\ndef twice(): ...\n@app.task\ndef twice(): ..."],
        ["@app.task(name='same')\ndef one(): ...", "@app.task(name='same')\ndef other(): ..."],
        ["def make(n):\n    app.task(name='made')(lambda: n)", "make(1)\nmake(2)"],
        ["app.group('same')\napp.group('same')"],
    ],
)
def test_a_real_clash_is_still_refused(notebook, cells):
    for cell in cells[:-1]:
        notebook(cell)
    with pytest.raises(treadle.InvalidOption, match="twice"):
        notebook(cells[-1])


def test_jobs_say_what_they_are(app, echo, broken):
    done, failed = echo.enqueue("x" * 10_000), broken.enqueue(value=1)
    assert repr(done) == f"<Job {done.id} of echo>"
    assert repr(failed.info()) == f"<JobInfo {failed.id} broken(value=1) pending>"
    drain(app)
    assert repr(failed.info()) == f"<JobInfo {failed.id} broken(value=1) failed: 'ValueError: bad 1'>"
    assert "completed: 'xxx" in repr(done.info()) and len(repr(done.info())) < 250
