"""`treadle failures`, `lanes` and `limits`."""

import json

from tests.support import drain


def test_failures_are_grouped_retried_and_deleted(cli, tasks):
    tasks.add.enqueue(1)
    assert cli("failures").out == "No job has failed.\n"
    tasks.fail.map(["a", "b\x1b[2J"])
    drain(tasks.app, concurrency=1)
    (group,) = json.loads(cli("failures", "list", "--json").out)
    assert all(word in cli("failures").out for word in (group["id"], "RuntimeError", "in fail"))
    shown = cli("failures", "show", group["id"]).out
    assert "raise RuntimeError(reason)" in shown and "\x1b" not in shown
    assert cli("failures", "retry", group["id"]).out == "Retried 2 jobs.\n"
    drain(tasks.app)
    assert cli("failures", "delete", group["id"]).out == "Deleted 2 jobs.\n"
    assert "No group of failed jobs has the id" in cli("failures", "show", group["id"]).err


def test_a_lane_is_paused_and_its_job_says_so(cli, tasks):
    job = tasks.add.using(lane="a").enqueue(1)
    assert cli("lanes", "pause", "a").out == "Paused a until it is resumed. It has 1 pending job.\n"
    assert cli("lanes").out.splitlines()[-1].split() == ["a", "1", "no", "end", "tasks.add"]
    assert "Its lane 'a' is paused." in cli("jobs", "show", job.id).out
    assert json.loads(cli("jobs", "show", job.id, "--json").out)["holdup"]["kind"] == "lane_paused"
    assert [cli("lanes", "resume", "a").out for _ in range(2)] == ["Resumed a.\n", "a was not paused.\n"]


def test_limits_are_overridden(cli, tasks):
    tasks.add.enqueue(1)
    said = cli("limits", "set", "tasks.add", "--rate", "5/s", "--lane", "a").out
    assert said == "The limit of tasks.add for the lane a is now: 5 in 1 s.\n"
    assert "5 in 1 s" in cli("limits").out
    assert "no longer" in cli("limits", "clear", "tasks.add", "--lane", "a").out
    assert "Give --running, --rate or both" in cli("limits", "set", "tasks.add").err
