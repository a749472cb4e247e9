"""Arguments that a task hides from everyone but itself."""

import json
import logging
from decimal import Decimal
from functools import partial
from textwrap import indent
from urllib.parse import quote_plus
from uuid import UUID

import pytest

import treadle
from tests.support import drain, eventually

MASK = "**********"


pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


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


def test_a_worker_with_older_code_uncovers_nothing(app, viewer, login):
    drain(app)
    job, older = viewer().task_named("login").enqueue("a", "hunter2"), viewer()
    older.task(name="login")(lambda user, password: None)
    drain(older)
    assert viewer().job(job.id).info().args == ("a", MASK)
    job.delete()
    drain(older)
    assert viewer().task_named("login").enqueue("a", "plain").info().args == ("a", "plain")


@pytest.mark.parametrize(
    "secret", ["hunter2", UUID(int=7), Decimal("12.75"), 1234.5, "x1" * 20_000, "Permission"], ids=range(6)
)
def test_a_secret_of_any_kind_stays_out_of_an_error(app, secret):
    @app.task(redact="account", retries=0)
    def charge(account):
        key, account["self"] = account.pop("key"), account
        raise PermissionError(f"bad {key}")

    job = charge.enqueue({"key": secret})
    drain(app)
    assert job.info().error == f"PermissionError: bad {MASK}"
    assert str(secret)[:20] not in job.info().history[0].traceback.splitlines()[-1]
    assert [group.error_type for group in app.failures()] == ["PermissionError"]


@pytest.mark.parametrize("escape", [quote_plus, json.dumps, str.encode, partial(indent, prefix="| ")])
def test_an_escaped_secret_stays_out_of_an_error(app, escape):
    @app.task(redact="key", retries=0)
    def call(key):
        raise ValueError(escape(key))

    job = call.enqueue("hunter+2 ä\nhunter/3")
    drain(app)
    assert MASK in job.info().error and "hunter" not in job.info().error


def test_an_error_of_a_batch_repeats_none_of_its_items(app):
    @app.batch_task(size=2, redact="keys", retries=0)
    def check(keys: list[str]) -> None:
        raise ValueError(keys)

    jobs = [check.enqueue(key) for key in ("hunter2", "hunter3")]
    drain(app)
    assert [job.info().error for job in jobs] == [f"ValueError: {[MASK]}"] * 2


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
            logging.getLogger("shop").exception("No %s", key, extra={"tried": key, "body": {"key": [key]}})

    job = connect.enqueue("hunter" + "2")
    drain(app)
    (line,), (record,) = eventually(job.logs), caplog.records
    assert (line.message, record.tried) == (f"No {MASK}", MASK)
    assert "hunter2" not in str(record.body)
    assert f"KeyError: '{MASK}'" in line.traceback and "hunter2" not in caplog.text


def test_a_task_that_the_job_calls_directly_logs_as_that_job(app):
    inner = app.task(name="inner")(lambda key: logging.getLogger("shop").warning("Got %s", key))
    job = app.task(name="outer", redact="key")(lambda key: inner(key)).enqueue("hunter2")
    drain(app)
    assert [line.message for line in eventually(job.logs)] == [f"Got {MASK}"]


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
