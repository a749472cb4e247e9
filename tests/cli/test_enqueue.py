"""`treadle enqueue`, for one job."""

import json
from datetime import UTC, date, datetime

import pytest

import treadle


def enqueued(cli, tasks, *words):
    code, out, err = cli("enqueue", "tasks:app", *words)
    assert code == 0, err
    return tasks.app.job(out.strip()).info()


@pytest.mark.parametrize(
    ("words", "args", "kwargs"),
    [
        (["tasks.add", "2", "b=3"], (2,), {"b": 3}),
        (["add", "-2", "-p", "-1", "-3"], (-2, -3), {}),
        (["greet", "007", "loud=true"], ("007",), {"loud": True}),
        (["greet", "https://example.org/?a=b"], ("https://example.org/?a=b",), {}),
        (["greet", "name=a=b"], (), {"name": "a=b"}),
        (["greet", "--", "--loud"], ("--loud",), {}),
        (["echo", '{"a": [1]}'], ({"a": [1]},), {}),
        (["add", "--args", "[2]", "--kwargs", '{"b": 3}'], (2,), {"b": 3}),
    ],
)
def test_arguments_follow_the_annotations(cli, tasks, words, args, kwargs):
    job = enqueued(cli, tasks, *words)
    assert (job.args, job.kwargs) == (args, kwargs)


def test_models_lists_and_dates(cli, tasks):
    job = enqueued(cli, tasks, "plot", '{"x": 1, "y": 2}', '["a"]', "2030-01-31")
    assert job.args == (tasks.Point(1, 2), ["a"], date(2030, 1, 31))


def test_options(cli, tasks):
    options = [
        "--queue",
        "slow",
        "--priority",
        9,
        "--id",
        "a:b",
        "--header",
        "trace=1",
        "--at",
        "2100-01-01T00:00Z",
    ]
    job = enqueued(cli, tasks, "add", 1, *options)
    assert (job.id, job.queue, job.priority, job.headers) == ("a:b", "slow", 9, {"trace": "1"})
    assert job.scheduled_for == datetime(2100, 1, 1, tzinfo=UTC)
    again = ["enqueue", "tasks:app", "add", 1, "--id", "a:b"]
    assert json.loads(cli(*again, "--json").out) == {"id": "a:b", "created": False}
    assert cli(*again, "--on-conflict", "error").code == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ad", "1"], "Did you mean tasks.add?"),
        (["tasks.gret", "1"], "Did you mean tasks.greet?"),
        (["zzz"], "It has: tasks.add"),
        ([], "Missing argument 'TASK'"),
        (["add", "x"], "a: expected int"),
        (["add"], "missing a required argument"),
        (["add", "1", "c=2"], "'c'"),
        (["add", "a=1", "a=2"], "given once"),
        (["greet", "--prority", "5"], "No such option"),
        (["add", "--args", "{"], "not JSON"),
        (["add", "--args", "{}"], "JSON array"),
        (["add", "1", "--at", "soon"], "--at must be"),
        (["add", "1", "--delay", "-1"], "delay must be"),
        (["add", "1", "--wait-timeout", "-1"], "--wait-timeout must be"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, project, words, message):
    code, out, err = cli("enqueue", "tasks:app", *words)
    assert code and not out and message in err
    assert not list(project.glob("*.db"))


def test_wait_gives_the_result_or_the_workers_traceback(cli, tasks):
    with tasks.app.worker():
        assert cli("enqueue", "tasks:app", "add", 2, 3, "--wait")[:2] == (0, "5\n")
        assert cli("enqueue", "tasks:app", "greet", "\x1b[2J", "--wait").out == "\\x1b[2J\n"
        code, _, err = cli("enqueue", "tasks:app", "fail", "boom", "--wait")
    assert code == 1 and "raise RuntimeError(reason)" in err and "RuntimeError: boom" in err


def test_waiting_with_no_worker_says_so(cli):
    code, _, err = cli("enqueue", "tasks:app", "add", 1, "--wait-timeout", 0)
    assert code == 1 and "treadle worker" in err


def test_by_name_with_only_a_store(cli, redis_url, namespace):
    ran = cli("enqueue", "shop.resize", "a.jpg", 400, "--url", redis_url, "--namespace", namespace)
    job = treadle.App(redis_url, namespace=namespace).job(ran.out.strip()).info()
    assert (job.task, job.args) == ("shop.resize", ("a.jpg", 400))


def test_with_only_a_store_a_job_goes_where_the_workers_say(cli, tasks):
    with tasks.app.worker(["mail"]):
        tasks.greet.enqueue("first").result(15)
        assert cli("enqueue", "tasks.greet", "Ada", "--wait-timeout", 15)[:2] == (0, "Ada\n")
