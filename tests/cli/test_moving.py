"""`treadle export`, `import` and `migrate`."""

import json

import treadle


def test_jobs_go_through_a_file_and_on_to_redis(cli, tasks, redis_url, namespace):
    job = tasks.add.enqueue(1, 2)
    assert "pending jobs  1" in cli("export", "tasks:app", "all.jsonl.gz").out
    assert "--force" in cli("export", "all.jsonl.gz").err
    assert json.loads(cli("import", "all.jsonl.gz", "--url", "sqlite:///b.db", "--json").out) == {
        "pending jobs": 1
    }
    assert cli("migrate", "sqlite:///b.db", redis_url, "--to-namespace", namespace).code == 0
    assert treadle.App(redis_url, namespace=namespace).job(job.id).info().args == (1, 2)

    again = cli("migrate", "sqlite:///b.db", redis_url, "--to-namespace", namespace)
    assert again.code == 1 and "is not empty (pending jobs: 1)" in again.err


def test_a_mistyped_source_is_named_and_not_created(cli, project):
    assert "There is no database" in cli("migrate", "sqlite:///typo.db", "sqlite:///b.db").err
    assert not list(project.glob("*.db"))


def test_a_mistyped_namespace_is_named_and_not_created(cli, tasks, project):
    tasks.add.enqueue(1)
    tasks.app.close()
    before = (project / "treadle.db").read_bytes()
    assert "does not exist" in cli("export", "out", "--namespace", "typo").err
    assert cli("export", "out").code == 0
    assert (project / "treadle.db").read_bytes() == before
