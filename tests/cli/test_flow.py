"""Lanes, unique jobs, workflows and limits on the command line."""

import json

import pytest

from tests.support import drain
from treadle import Limit


def test_flags_reach_the_job_and_are_shown(cli, tasks):
    flags = ["--lane", "tenant:7", "--unique", "k", "--debounce", 50, "--max-wait", 20, "--expires", 5]
    first, second = (cli("enqueue", "tasks:app", "add", n, *flags) for n in (1, 2))
    assert first.out == second.out and "now has these arguments" in second.err
    (job,) = tasks.app.jobs()
    assert job.args == (2,)
    assert round((job.scheduled_for - job.created_at).total_seconds()) == 20
    assert round((job.expires_at - job.scheduled_for).total_seconds()) == 5
    shown = dict(line.split(None, 1) for line in cli("jobs", "show", "tasks:app", job.id).out.splitlines())
    assert (shown["lane"], shown["unique"], "expires" in shown) == ("tenant:7", "k", True)


def test_rows_can_be_unique_and_wait_for_a_job(cli, tasks, project):
    (project / "rows.csv").write_text("a\n1\n2\n1\n")
    assert cli("enqueue", "tasks:app", "add", "--from", "rows.csv", "--unique-args", "--lane", "x").code == 0
    assert sorted((*job.args, *job.kwargs.values(), job.lane) for job in tasks.app.jobs()) == [
        (1, "x"),
        (2, "x"),
    ]
    first = tasks.echo.enqueue()
    assert cli("enqueue", "tasks:app", "add", "--from", "rows.csv", "--after", first.id).code == 0
    assert [job.after for job in tasks.app.jobs(state="waiting")] == [[first.id]] * 3


def test_a_workflow_is_listed_from_any_of_its_jobs(cli, tasks):
    tasks.fail.using(id="first").enqueue("boom")
    tasks.add.using(id="second").enqueue(1)
    cli("enqueue", "tasks:app", "echo", "--id", "last", "--after", "first", "--after", "second")
    drain(tasks.app)
    *_, last = rows = cli("jobs", "workflow", "tasks:app", "second").out.splitlines()
    assert [row.split()[0] for row in rows] == ["id", "first", "second", "last"]
    assert "failed" in last and "first, second" in last
    assert len(json.loads(cli("jobs", "workflow", "tasks:app", "last", "--json", "-n", 2).out)) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--after", "nothing"], "nothing"),
        (["--debounce", 1], "needs unique"),
        (["--unique", "k", "--unique-args"], "not both"),
        (["--unique", "k", "--from", "rows.csv"], "every row"),
    ],
)
def test_senseless_flags_store_nothing(cli, tasks, flags, cause):
    ran = cli("enqueue", "tasks:app", "echo", *flags)
    assert ran.code and cause in ran.err
    assert tasks.app.jobs().total == 0


def test_a_lane_is_needed_only_where_the_task_is_known_and_its_limits_are_listed(cli, tasks):
    tasks.app.task(name="sync", limit=Limit(rate="5/m"), lane_limit=Limit(running=1))(lambda: None)
    assert "needs a lane" in cli("enqueue", "tasks:app", "sync").err
    assert cli("enqueue", "sync").code == 0
    with tasks.app.worker():
        assert "Limit of sync: 5 in 60 s; each lane: 1 running." in cli("queues").out
