"""`treadle schedules`."""

import json


def test_a_schedule_from_start_to_end(cli, tasks):
    assert (
        "runs next at"
        in cli("schedules", "add", "tasks:app", "sums", "add", "-2", "b=3", "--cron", "@daily").out
    )
    (listed,) = json.loads(cli("schedules", "--json").out)
    assert (listed["name"], listed["args"], listed["kwargs"]) == ("sums", [-2], {"b": 3})
    assert "{'b': 3}" in cli("schedules", "show", "sums").out
    cli("schedules", "pause", "sums")
    assert "paused" in cli("schedules").out
    assert "runs next at" in cli("schedules", "resume", "sums").out
    assert tasks.app.job(cli("schedules", "run-now", "sums").out.strip()).info().task == "tasks.add"
    assert cli("schedules", "remove", "sums").code == 0
    gone = cli("schedules", "remove", "sums")
    assert gone.code == 1 and "No schedule has the name 'sums'" in gone.err


def test_those_in_code_are_listed_without_making_a_database(cli, tasks, project):
    tasks.app.every(60, tasks.add.prepare(1), name="sums")
    assert "sums" in cli("schedules", "tasks:app").out and not list(project.glob("*.db"))
