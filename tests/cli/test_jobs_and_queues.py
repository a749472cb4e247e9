"""`treadle jobs` and `treadle queues`."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from tests.support import drain


def states(app):
    return {job.id: job.state for job in app.jobs()}


@pytest.fixture
def three(tasks):
    tasks.add.using(id="done").enqueue(1)
    tasks.fail.using(id="broken").enqueue("boom")
    drain(tasks.app)
    tasks.greet.using(id="order:new", priority=5).enqueue("Ada")
    return tasks.app


def test_list_filters_sorts_and_pages(cli, three):
    def ids(*words):
        return [
            job["id"] for job in json.loads(cli("jobs", "list", "tasks:app", "--json", *words).out)["items"]
        ]

    assert ids() == ["order:new", "broken", "done"]
    assert ids("-s", "failed", "-s", "completed", "--order", "asc") == ["done", "broken"]
    assert ids("--task", "add") == ids("--offset", 2) == ["done"]
    assert ids("--queue", "mail") == ids("--sort", "priority", "--limit", 1) == ["order:new"]
    _, out, err = cli("jobs", "list", "--limit", 2)
    assert "RuntimeError: boom" in out and "--offset 2" in err


def test_a_narrow_terminal_loses_spare_columns_and_cuts_nothing(cli, three, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "70")
    out = cli("jobs", "list").out
    assert "priority" not in out and "completed" in out and "RuntimeError: boom" in out


def test_show(cli, three):
    out = cli("jobs", "show", "tasks:app", "broken").out
    assert "('boom',)" in out and "raise RuntimeError(reason)" in out
    assert "tasks.greet" in cli("jobs", "show", "order:new", "--url", three.address).out
    code, _, err = cli("jobs", "show", "absent")
    assert code == 1 and "No job has the id 'absent'" in err
    assert "Missing argument 'ID'" in cli("jobs", "show", "tasks:app").err


def test_by_id_it_does_what_it_can_and_names_the_rest(cli, three):
    code, out, err = cli("jobs", "retry", "tasks:app", "done", "absent", "broken")
    assert (code, out) == (1, "Retried 1 job.\n")
    assert "Cannot retry done. It is completed." in err and "'absent'" in err
    assert cli("jobs", "cancel", "order:new").code == cli("jobs", "delete", "tasks", "done").code == 0
    assert states(three) == {"broken": "pending", "order:new": "cancelled"}


def test_a_bulk_change_that_reaches_no_job_says_so(cli, three):
    for action in ("retry", "cancel", "delete"):
        assert cli("jobs", action, "--queue", "unused")[:2] == (0, "Nothing was changed. No job matches.\n")


def test_in_bulk(cli, three):
    assert cli("jobs", "cancel", "tasks:app", "--queue", "mail").out == "Cancelled 1 job.\n"
    assert json.loads(cli("jobs", "retry", "--all", "--json").out) == {"changed": 1}
    assert cli("jobs", "delete", "--state", "completed").code == 0
    assert states(three) == {"broken": "pending", "order:new": "cancelled"}


@pytest.mark.parametrize(
    "words", [["delete"], ["delete", "tasks:app"], ["delete", "done", "--all"], ["retry", "-s", "completed"]]
)
def test_an_unclear_order_changes_nothing(cli, three, words):
    before = states(three)
    assert cli("jobs", *words).code == 2
    assert states(three) == before


def test_users_text_is_never_markup_or_escapes(cli, tasks):
    text = "[/bold] :smile: \x1b[2J\x9b\u202e\r"
    tasks.fail.using(id="[red]x", queue="[/q]").enqueue(text)
    drain(tasks.app)
    for words in (["jobs", "list"], ["jobs", "show", "[red]x"], ["queues"], ["jobs", "list", "--json"]):
        code, out, _ = cli(*words)
        assert code == 0 and "[/q]" in out and out.replace("\n", "").isprintable()
    assert "RuntimeError: [/bold] :smile: \\x1b[2J" in cli("jobs", "list").out


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\xff", "/w=="),
        ({10, 9}, [9, 10]),
        ({1: (2,), (3, 4): None}, {"1": [2], "[3, 4]": None}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ([float("nan"), 2**70, 1j, "\ud800"], ["nan", 2**70, "1j", "\ud800"]),
        ([2**20000], [hex(2**20000)]),
        ([datetime(2030, 1, 1, tzinfo=UTC), timedelta(seconds=90)], ["2030-01-01T00:00:00+00:00", "PT90S"]),
        ([Decimal("1.10"), Path("a/b"), UUID(int=0)], ["1.10", "a/b", str(UUID(int=0))]),
    ],
)
def test_every_kind_of_value_can_be_shown(cli, tasks, value, expected):
    job = tasks.echo.enqueue(value)
    assert json.loads(cli("jobs", "show", job.id, "--json").out, parse_constant=pytest.fail)["args"] == [
        expected
    ]
    assert cli("jobs", "show", job.id).code == 0


def test_counts_show_unserved_tasks(cli, three):
    out = cli("queues", "tasks:app").out
    assert out == cli("queues", "counts").out
    assert out.splitlines()[1].split() == ["default", "0", "0", "0", "0", "1", "1", "0"]
    assert "Problem: No live worker takes tasks.greet from mail" in out


def test_pause_resume_and_purge(cli, three):
    assert cli("queues", "pause", "tasks:app", "mail").code == 0
    assert three.queue("mail").is_paused() and "mail (paused)" in cli("queues").out
    assert cli("queues", "resume", "mail").code == 0 and not three.queue("mail").is_paused()
    assert cli("queues", "purge", "default").out == "Nothing was changed. No job matches.\n"
    assert (
        cli("queues", "purge", "default", "--state", "failed").code
        == cli("queues", "purge", "mail").code
        == 0
    )
    assert states(three) == {"done": "completed"}


def test_purge_leaves_jobs_that_arrive_during_its_question(cli, tasks, monkeypatch):
    questions = []

    def confirm(question, unless):
        questions.append(question)
        tasks.add.using(id="late").enqueue(2)

    tasks.add.enqueue(1)
    monkeypatch.setattr("treadle.cli.framework.options.confirm", confirm)
    assert cli("queues", "purge", "tasks:app", "default").out == "Deleted 1 job from default.\n"
    assert questions == ["Delete 1 job from default?"] and states(tasks.app) == {"late": "pending"}


def test_result(cli, three):
    assert cli("jobs", "result", "done")[:2] == (0, "2\n")
    assert "RuntimeError: boom" in cli("jobs", "result", "broken").err
    assert "still pending" in cli("jobs", "result", "order:new", "--timeout", 0).err


def test_retry_reaches_the_failed_job_that_blocks_one_or_says_why_it_cannot(cli, tasks):
    parent = tasks.fail.using(id="parent").enqueue("boom")
    tasks.add.using(id="child", after=[parent]).enqueue(1)
    drain(tasks.app)
    assert cli("jobs", "retry", "tasks:app", "child")[:2] == (0, "Retried 1 job.\n")
    assert states(tasks.app) == {"parent": "pending", "child": "waiting"}
    parent.delete()
    code, out, err = cli("jobs", "retry", "tasks:app", "child")
    assert (code, out, states(tasks.app)) == (1, "", {"child": "cancelled"})
    assert "Cannot retry child. It waits for job" in err
