"""`treadle tags`, and the options --tag, --after-tag and --unique-for."""

import json

import pytest

from tests.support import drain


@pytest.fixture(autouse=True)
def _named_app(project, monkeypatch):
    monkeypatch.setenv("TREADLE_APP", "tasks:app")


def test_jobs_are_enqueued_listed_and_changed_by_tag(cli, tasks):
    job = cli("enqueue", "add", 1, "--tag", "crawl:7", "--tag", "b").out.strip()
    other = tasks.add.enqueue(2)
    assert "b, crawl:7" in cli("jobs", "show", job).out
    assert [each["id"] for each in json.loads(cli("jobs", "--tag", "b", "--json").out)["items"]] == [job]
    assert cli("jobs", "cancel", "--tag", "b").out == "Cancelled 1 job.\n"
    assert cli("jobs", "retry", "--tag", "b", "--state", "cancelled").out == "Retried 1 job.\n"
    assert (cli("jobs", "delete", "--tag", "").code, cli("jobs", "delete", job, "--tag", "b").code) == (1, 2)
    assert cli("jobs", "delete", "--tag", "b").out == "Deleted 1 job.\n"
    assert [each.id for each in tasks.app.jobs()] == [other.id]


def test_a_file_can_be_enqueued_again_without_repeating_its_jobs(cli, tasks, project):
    options = "--tag", "import", "--unique-args", "--unique-for", 3600
    for rows in ("a\n1\n2\n", "a\n1\n2\n3\n"):
        (project / "rows.csv").write_text(rows)
        assert cli("enqueue", "add", "--from", "rows.csv", *options).code == 0
        drain(tasks.app)
    assert sorted(job.result for job in tasks.app.jobs(tag="import")) == [2, 3, 4]
    _, out, err = cli("enqueue", "add", "a=1", *options, "--wait-timeout", 5)
    assert (out, "already has this key" in err) == ("2\n", True)
    newest = tasks.app.jobs(tag="import").items[0]
    assert newest.unique_for == 3600
    assert "unique for 1:00:00" in " ".join(cli("jobs", "show", newest.id).out.split())


def test_a_job_can_follow_a_tag(cli, tasks):
    member = tasks.add.using(tags=["crawl:7"], delay=3600).enqueue(1)
    follower = tasks.app.job(cli("enqueue", "add", 5, "--after-tag", "crawl:7").out.strip())
    drain(tasks.app)
    assert follower.info().state == "waiting"
    member.retry()
    drain(tasks.app)
    assert follower.result(0) == 6
    assert cli("enqueue", "add", "--from", "rows.csv", "--after-tag", "crawl:7").code == 2
    assert cli("enqueue", "add", 5, "--after-tag", "a", "--after-tag", "b").code == 2


def test_a_tag_is_counted_awaited_retried_and_cancelled(cli, tasks):
    tasks.add.using(tags=["crawl:7"]).enqueue(1)
    tasks.fail.using(tags=["crawl:7"]).enqueue("no")
    assert json.loads(cli("tags", "counts", "crawl:7", "--json").out)["pending"] == 2
    code, _, err = cli("tags", "wait", "tasks:app", "crawl:7", "--timeout", 0)
    assert (code, "has unfinished jobs" in err) == (1, True)
    drain(tasks.app)
    code, out, err = cli("tags", "wait", "crawl:7")
    assert (code, err) == (1, "Error: 1 job with the tag crawl:7 failed.\n")
    assert out.splitlines()[1].split() == ["crawl:7", *"0000110"]
    assert cli("tags", "cancel", "crawl:7").out == "Nothing was changed. The tag has no unfinished jobs.\n"
    assert cli("tags", "retry", "crawl:7").out == "Retried 1 job.\n"
    assert json.loads(cli("tags", "cancel", "crawl:7", "--json").out) == {"changed": 1}
    assert cli("tags", "wait", "crawl:7").code == 0
