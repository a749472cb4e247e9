"""Stores and export files that a release wrote open whole, and their work carries on.

`write_fixtures.py` says what they hold. If one of these tests fails, mend the code and leave the fixtures alone.
"""

import gzip
import json
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import treadle
from benchmarks.harness import redis_server
from tests.support import advance, drain
from tests.upgrade.shop import CENTURY, HUGE, LARGE, ORDER, VALUES, Shop, contents, until_the_future
from treadle.moving import import_from

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/sqlite.db.gz"))
DAY = 86_400
OTHER_ENGINE = {"sqlite": "redis", "redis": "sqlite"}
only_stores = pytest.mark.parametrize("source", ["store"])


def unzipped(path):
    return gzip.decompress(path.read_bytes())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=["store", "export"])
def source(request):
    """Whether the test opens the old store itself, or imports the other engine's export into an empty one."""
    return request.param


@pytest.fixture
def expected(release, engine, source):
    writer = engine if source == "store" else OTHER_ENGINE[engine]
    return json.loads(unzipped(release / f"{writer}.expected.json.gz"))


@pytest.fixture
def url(release, engine, source, tmp_path):
    if source == "store":
        (tmp_path / "treadle.db").write_bytes(unzipped(release / "sqlite.db.gz"))
        (tmp_path / "dump.rdb").write_bytes(unzipped(release / "redis.rdb.gz"))
    with ExitStack() as stack:
        if engine == "redis":
            yield stack.enter_context(redis_server("--dir", str(tmp_path)))
        else:
            yield f"sqlite:///{tmp_path}/treadle.db"


@pytest.fixture
def shop(url, release, engine, source):
    with closing(treadle.App(url, keep=CENTURY)) as app:
        if source == "export":
            import_from(app, release / f"{OTHER_ENGINE[engine]}.jsonl.gz")
        yield Shop(app)


def run(shop, *queues):
    """Drains the queues one job at a time, and returns the calls that the tasks saw."""
    shop.seen.clear()
    drain(shop.app, queues=queues, concurrency=1)
    return list(shop.seen)


def result(shop, job_id):
    return shop.app.job(job_id).result(0)


def test_jobs_schedules_and_logs_read_as_the_release_read_them(shop, source, expected):
    found, expected = contents(shop.app), expected[source]
    assert list(found["jobs"]) == list(expected["jobs"])
    for job_id, job in expected["jobs"].items():
        assert found["jobs"][job_id] == job
    assert found["schedules"] == expected["schedules"]

    states = {"scheduled", "waiting", "pending", "completed", "failed", "cancelled"}
    jobs = shop.app.jobs(limit=1000)
    assert {job.state for job in jobs} == (states | {"processing"} if source == "store" else states)
    for queue in shop.app.queues():
        for state, count in queue.counts.items():
            assert count == sum((job.queue, job.state) == (queue.name, state) for job in jobs)
    assert shop.app.job("failed").info().error == "RuntimeError: The bank is closed."
    assert [result(shop, id) for id in ("done", "done large", "done huge")] == [VALUES, LARGE, HUGE]
    assert result(shop, "shipped") == ORDER


def test_pending_jobs_run_with_their_arguments_and_in_their_order(shop):
    assert not shop.echo.using(id="large").enqueue("a second time").created
    assert run(shop, "default") == [VALUES, LARGE, HUGE, "unexpired"]
    assert ascii(result(shop, "values")) == ascii(VALUES)
    assert (result(shop, "order"), result(shop, "by name")) == (ORDER, 6)
    assert shop.app.job("expired").info().state == "cancelled"

    shop.echo.using(queue="ranked").enqueue("new")
    assert run(shop, "ranked") == ["first", "second", "third", "fourth", "new", "last"]
    assert run(shop, "lanes") == ["a1", "b1", "a2", "b2"]
    assert run(shop, "batches") == [[0, 1, 2]]
    assert run(shop, "paused") == []
    shop.app.queue("paused").resume()
    assert run(shop, "paused") == ["paused"]


def test_old_lanes_and_failures_are_listed(shop):
    assert {lane.name: lane.pending for lane in shop.app.lanes(queue="lanes")} == {"a": 2, "b": 2}
    failed = shop.app.jobs(state="failed")
    assert sum(group.count for group in shop.app.failures()) == failed.total > 0
    assert {group.task for group in shop.app.failures()} == {job.task for job in failed}


def test_unique_jobs_take_in_new_requests(shop):
    echo = shop.echo.using(queue="unique")
    assert not echo.using(unique=True).enqueue(note="derived", value={"b": {3, 2}, "a": 1}).created
    assert not echo.using(unique="edit", debounce=5).enqueue("second edit").created
    advance(shop.app, 10)
    assert run(shop, "unique") == [{"a": 1, "b": {2, 3}}, "second edit"]


def test_the_job_and_the_stream_of_a_dead_worker_resume_where_they_were(shop):
    assert not shop.stuck.using(unique="key", lane="account").enqueue("merged").created
    assert (shop.numbers.info().cursor, shop.letters.info().cursor) == ({"next": 3}, "b")

    seen = run(shop, "crash")
    seen.remove(("cursor", {"next": 3}))
    assert seen == ["crashed", "step of successor", "successor"]
    crashed, _ = shop.app.jobs(task="stuck", order="asc")
    assert [attempt.outcome for attempt in crashed.history] == ["lost", "completed"]
    assert (crashed.result, crashed.failures) == ("step of crashed", 0)

    run(shop, "default")
    assert run(shop, "items") == ["a", 0, 1, 2, 3, 4, 5]
    assert [stream.state for stream in shop.app.streams()] == ["finished", "finished"]


def test_retries_sleeps_and_workflows_go_on_when_their_time_comes(shop):
    run(shop, "default")
    assert run(shop, "turns") == []
    assert shop.app.job("failed").retry() and shop.app.job("cancelled").retry()
    assert sorted(run(shop, "default")) == ["blocked", "cancelled"]
    assert result(shop, "failed") == ["small step", HUGE]
    assert [shop.app.job(id).info().state for id in ("asleep", "workflow")] == ["scheduled", "waiting"]

    advance(shop.app, until_the_future() + 60)
    assert sorted(run(shop, "default"), key=str) == [20, "later"]
    assert (result(shop, "asleep"), result(shop, "workflow")) == ("before the sleep", 321)
    assert run(shop, "turns") == [0, 1, 2]


def test_schedules_catch_up_once(shop):
    assert not shop.app.schedules.run_now("seldom").created
    advance(shop.app, 367 * DAY)
    assert sorted(run(shop, "ticks")) == ["declared", "overdue", "seldom"]
    runs = {each.name: each.runs for each in shop.app.schedules.list()}
    assert runs == {"declared": 1, "overdue": 1, "paused": 0, "seldom": 1}


def test_keys_priority_queues_and_pipes_are_whole(shop):
    store = shop.app.store
    assert store.keys() == ["counter", "huge", "lasting", "values"]
    assert (ascii(store.get("values")), store.get("huge")) == (ascii(VALUES), HUGE)
    assert store.incr("counter") == 42
    assert store.ttl("lasting") > until_the_future() and store.ttl("huge") == -1

    books = shop.app.priority_queue("books")
    assert books.items(10) == [("Dune", 2**53), ("Emma", 100), ("Éloge", -3)]
    books.feed(shop.echo.using(queue="books"))
    assert run(shop, "books") == ["Dune", "Emma", "Éloge"]

    (pipe,) = shop.app.pipes()
    assert pipe.counts() == {"collector": 1, "processing": 1, "done": 1, "failed": 0}
    pipe.process(shop.collect)
    assert run(shop, "pipes") == [("1", ["being processed"]), ("2", ['{"type":"add"}'])]
    assert pipe.counts() == {"collector": 0, "processing": 0, "done": 3, "failed": 0}


def test_old_jobs_can_be_pruned_and_deleted(shop, url):
    with closing(treadle.App(url)) as app:  # The default retention is a day.
        advance(app, 2 * DAY)
        run(Shop(app), "nothing")
        kept = {job.id for job in app.jobs(limit=1000)}
        assert "failed" in kept and not kept & {"done", "done huge", "shipped", "cancelled"}
        app.delete_jobs(list(treadle.State))
        assert app.jobs().total == 0 and not any(any(queue.counts.values()) for queue in app.queues())


@only_stores
def test_a_start_still_counts_against_its_rate(shop):
    with shop.app.worker(["rare"], concurrency=1):
        assert shop.echo.using(queue="rare", priority=-1).enqueue("behind it").result(30) == "behind it"
    assert shop.app.job("rare 2").info().state == "pending"
    advance(shop.app, CENTURY.total_seconds())
    run(shop, "rare")
    assert shop.app.job("rare 2").info().state == "completed"


@only_stores
def test_workers_and_statistics_are_there_until_they_expire(shop, expected):
    app = shop.app
    advance(app, (datetime.fromisoformat(expected["written"]) - datetime.now(UTC)).total_seconds())
    assert {each.id: each.status for each in app.workers()} == {"first": "stopped", "killed": "dead"}
    assert "About to pay" in [line.message for line in app.fleet.logs("first")]
    totals = {row.task: row.outcomes for row in app.stats.totals()}
    assert (totals["echo"].completed, totals["fragile"].failed, totals["in_turn"].retried) == (6, 1, 1)


@only_stores
def test_another_namespace_keeps_its_own_data(url):
    with closing(treadle.App(url, namespace="other")) as app:
        assert (app.store.get("counter"), app.priority_queue("books").pop(10)) == ("other", ["other"])
        assert run(Shop(app), "default").count("other") == 1
        assert app.job("done").result(0) == "other"


def test_a_backup_leaves_the_store_and_its_copy_in_the_old_format(release, tmp_path):
    (store := tmp_path / "treadle.db").write_bytes(old := unzipped(release / "sqlite.db.gz"))
    command = [sys.executable, "-m", "treadle", "backup", "copy.db", "--url", f"sqlite:///{store}"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    user_version = slice(60, 64)  # of the file's header
    assert (
        store.read_bytes() == old and (tmp_path / "copy.db").read_bytes()[user_version] == old[user_version]
    )
