"""Arguments that a task hides from everyone but itself."""

import logging

import pytest

import treadle
from tests.support import drain, eventually

MASK = "**********"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def viewer(url, namespace):
    """Makes an app on the same store that lacks the tasks' code."""
    return lambda: treadle.App(url, namespace=namespace)


@pytest.fixture
def login(app):
    @app.task(name="login", redact=["password", "token"], retries=0)
    def login(user: str, password: str, **more) -> int:
        if user == "nobody":
            raise PermissionError(f"{password!r} and {more} are wrong")
        return len(password)

    return login


def test_redacted_arguments_reach_the_task_and_no_viewer(app, viewer, login, echo):
    jobs = [
        login.enqueue("a", "hunter2"),
        login.enqueue("a", password="hunter2", token="t", other=1),
        echo.prepare("a").then(login, "hunter2").enqueue(),
    ]
    app.schedules.add("nightly", login.prepare("a", "hunter2"), every=3600)
    for each in (app, viewer()):
        assert [(job.args, job.kwargs) for job in each.jobs(task="login", order="asc")] == [
            (("a", MASK), {}),
            (("a",), {"password": MASK, "token": MASK, "other": 1}),
            ((MASK,), {}),
        ]
        assert each.schedules.get("nightly").args == ("a", MASK)
    drain(app)
    assert [job.result() for job in jobs] == [7] * 3


def test_a_job_from_a_producer_without_the_code_is_hidden_once_a_worker_has_started(app, viewer, login):
    job = viewer().task_named("login").enqueue("a", "hunter2")
    assert app.job(job.id).info().args == ("a", MASK)
    drain(app)
    assert viewer().job(job.id).info().args == ("a", MASK)


def test_errors_do_not_repeat_them(app, login, caplog):
    told = []
    app.on_failure(lambda info, error: told.append(info))
    job = login.enqueue("nobody", "hunter'2\n", token={"key": ["hunter3"]})
    drain(app)
    assert job.info().error.startswith(f'PermissionError: "{MASK}" and')
    with pytest.raises(treadle.InvalidArguments, match="password does not fit") as refusal:
        login.enqueue("a", ["hunter4"])
    assert (
        "hunter" not in f"{job.info().history} {told[0].args} {told[0].error} {caplog.text} {refusal.value}"
    )


def test_logs_do_not_repeat_them(app, caplog):
    @app.task(redact="key")
    def connect(key):
        try:
            raise KeyError(key)
        except KeyError:
            logging.getLogger("shop").exception("No %s", key, extra={"tried": key})

    job = connect.enqueue("hunter" + "2")
    drain(app)
    (line,), (record,) = eventually(job.logs), caplog.records
    assert (line.message, record.tried) == (f"No {MASK}", MASK)
    assert f"KeyError: '{MASK}'" in line.traceback and "hunter2" not in caplog.text


def test_a_streams_rejected_item_is_hidden_too(app, login):
    @app.stream()
    def calls():
        yield treadle.NamedCall("login", (1, "hunter2"))

    with app.worker():
        (rejected,) = eventually(lambda: app.jobs(state="failed").items)
    assert rejected.args[0] == MASK


@pytest.mark.parametrize("name", ["pasword", "rest"])
def test_a_name_that_hides_nothing_is_refused(app, name):
    with pytest.raises(treadle.InvalidOption, match=f"cannot redact '{name}'"):
        app.task(redact=[name])(lambda password, *rest: None)
