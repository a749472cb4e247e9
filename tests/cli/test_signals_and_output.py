"""`treadle jobs signal`, `wait` and `output`, and how commands show child jobs and scheduled workflows."""

import json

import pytest

import treadle
from tests.support import drain
from treadle.client.ids import id_of


@pytest.fixture
def app(tasks, monkeypatch):
    monkeypatch.setenv("TREADLE_APP", "tasks:app")
    return tasks.app


@pytest.fixture
def waiter(app):
    return app.task(name="waiter")(lambda: treadle.current_job().wait_for("go"))


@pytest.fixture
def talk(app):
    @app.task(name="talk", retries=0, backoff=treadle.constant(0))
    def talk(chunks, fails=False):
        for chunk in chunks:
            treadle.current_job().emit(chunk)
        assert not fails, "it broke"

    return talk


@pytest.mark.parametrize(
    ("words", "value"), [([], None), (["yes"], "yes"), (["-1"], -1), (['{"by": "ada"}'], {"by": "ada"})]
)
def test_a_waiting_job_is_shown_and_signalled(cli, app, waiter, words, value):
    job = waiter.using(id="order:1").enqueue()
    drain(app)
    assert "for the signal 'go'" in cli("jobs").out
    assert "waiting for the signal 'go'" in " ".join(cli("jobs", "show", job.id).out.split())
    assert cli("jobs", "signal", job.id, "go", *words).out == "Sent the signal go to order:1.\n"
    drain(app)
    assert job.result(0) == value
    late = cli("jobs", "signal", "tasks:app", job.id, "go", "--json")
    assert late == (1, '{"changed": 0}\n', "Error: Cannot signal order:1. It has finished.\n")


def test_wait_prints_jobs_in_the_order_in_which_they_end(cli, app, talk):
    talk.using(id="broken").enqueue([], fails=True)
    drain(app)
    talk.using(id="late").enqueue([])
    early = cli("jobs", "wait", "late", "broken", "--timeout", 0)
    assert (early.code, early.out) == (1, "broken failed\n")
    assert "1 of 2 jobs have not ended" in early.err
    with app.worker():
        code, out, err = cli("jobs", "wait", "broken", "late", "broken")
    assert (code, out, err) == (
        1,
        "broken failed\nlate completed\n",
        "Error: 1 of 2 jobs did not complete.\n",
    )
    assert cli("jobs", "wait", "late", "--json")[:2] == (0, '{"id": "late", "state": "completed"}\n')


def test_wait_takes_ids_that_look_like_apps_and_goes_on_past_missing_jobs(cli, app, talk):
    talk.using(id="order:new").enqueue([])
    drain(app)
    assert cli("jobs", "wait", "order:new", "order:old")[:2] == (
        1,
        "order:old missing\norder:new completed\n",
    )
    assert cli("jobs", "wait").code == 2


def test_wait_prints_both_ids_of_one_job(cli, app, talk):
    generated = id_of(talk.using(id="custom").enqueue([]).key)
    drain(app)
    assert cli("jobs", "wait", "custom", generated)[:2] == (0, f"custom completed\n{generated} completed\n")


def test_a_bulk_cancel_says_why_it_spares_return_jobs(cli, app, talk):
    child = talk.using(delay=60).prepare([])
    app.task(name="caller")(lambda: treadle.current_job().call("child", child)).enqueue()
    drain(app)
    assert "Change the children or the callers." in cli("jobs", "cancel", "--state", "waiting").out
    assert app.jobs("waiting").total == 1


def test_output_is_followed_until_the_job_ends(cli, app, talk):
    job = talk.using(delay=0.2).enqueue(["Hel", "lo", {"a": 1}, "\x1b", "[2J\r\x9b"])
    with app.worker():
        assert cli("jobs", "output", job.id)[:2] == (0, 'Hello\n{"a": 1}\n\\x1b[2J\\r\\x9b\n')
    last = json.loads(cli("jobs", "output", job.id, "--after", 4, "--json").out)
    assert last == {"position": 5, "attempt": 1, "value": "[2J\r\x9b"}
    assert f"{job.info().output_bytes} bytes" in cli("jobs", "show", job.id).out


def test_output_marks_new_attempts_and_ends_with_the_failure(cli, app, talk):
    job = talk.using(retries=1).enqueue(["a"], fails=True)
    code, _, err = cli("jobs", "output", job.id, "--timeout", 0)
    assert (code, "emitted nothing" in err) == (1, True)
    drain(app)
    code, out, err = cli("jobs", "output", job.id)
    assert (code, out, err.startswith("Attempt 2:\n"), "it broke" in err) == (1, "a\na\n", True, True)


def test_a_child_is_shown_with_its_caller(cli, app, waiter):
    parent = app.task(name="parent")(lambda: treadle.current_job().call("ask", waiter.prepare())).enqueue()
    drain(app)
    (child,) = app.jobs(task="waiter")
    assert f"caller {parent.id}" in " ".join(cli("jobs", "show", child.id).out.split())
    heading, first, second = cli("jobs", "workflow", parent.id).out.splitlines()
    assert first.endswith("for the child 'ask'")
    assert second[heading.index("caller") :].startswith(parent.id)


def test_a_scheduled_workflow_shows_its_size(cli, app, tasks):
    app.schedules.add("nightly", tasks.add.prepare(1).then(tasks.echo), every=3600)
    for words in (["list"], ["show", "nightly"]):
        assert "tasks.echo (workflow of 2 jobs)" in cli("schedules", *words).out
