"""What is particular to SQLite: its file, and work that does not grow with the backlog."""

import asyncio
import random
import re
from contextlib import closing
from pathlib import Path
from threading import get_ident

import apsw
import pytest

import treadle
from tests.support import drain
from treadle.engines.ops import run
from treadle.engines.records import MICRO, Demand, Exchange, Query, Report, SaveStep
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import call, read
from treadle.engines.sqlite.migrations import FORMAT
from treadle.engines.sqlite.states import DELETED, FROM_STORED


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


def enqueue_to(path):
    with closing(treadle.App(f"sqlite:///{path}")) as app:
        return app.task_named("t").enqueue().id


def execute(path, sql, values=None):
    with closing(apsw.Connection(str(path))) as connection:
        return connection.execute(sql, values).fetchall()


def refused_and_untouched(path, cause):
    before = path.read_bytes()
    with pytest.raises(treadle.StoreError, match=cause) as caught:
        enqueue_to(path)
    assert str(path) in str(caught.value)
    assert (path.read_bytes(), set(path.parent.iterdir()) - set(path.parent.glob("*-reserve"))) == (
        before,
        {path},
    )


def test_jobs_outlast_the_app(path):
    job_id = enqueue_to(path)
    with closing(treadle.App(f"sqlite:///{path}")) as app:
        assert app.job(job_id).info().state == "pending"


@pytest.mark.parametrize("content", [b"x", b"dear diary\n", b"dear diary\n" * 1000])
def test_a_file_that_is_no_database_is_left_alone(path, content):
    path.write_bytes(content)
    refused_and_untouched(path, "not a Treadle database")


def test_another_programs_database_is_left_alone(path):
    execute(path, "CREATE TABLE users (name)")
    refused_and_untouched(path, "another program's")


def test_a_newer_format_is_left_alone(path):
    enqueue_to(path)
    execute(path, f"PRAGMA user_version={FORMAT + 1}")
    refused_and_untouched(path, "Upgrade")


def test_a_folder_or_a_missing_one_is_explained(tmp_path):
    with pytest.raises(treadle.StoreError, match="is a folder"):
        enqueue_to(tmp_path)
    with pytest.raises(treadle.StoreError, match="does not exist"):
        enqueue_to(tmp_path / "missing" / "jobs.db")


def steps_of(app, action):
    """How many instructions SQLite runs, triggers included. A plan that scans shows here as growth."""
    steps = []  # by thread, since the watcher of wake-ups shares the connection
    channel = app.client.engine.database.durable
    channel.use(
        lambda connection: connection.set_progress_handler(lambda: bool(steps.append(get_ident())), 10)
    )
    action()
    channel.use(lambda connection: connection.set_progress_handler(None))
    return steps.count(get_ident())


def test_claims_and_listings_use_their_indexes():
    def costs(backlog):
        app = treadle.App("memory://")
        done = app.task(name="done")(lambda n: None)
        done.map(range(backlog))
        drain(app)
        app.close()
        for name in ("unknown", "a", "b"):
            for options in ({}, {"priority": 3}, {"priority": -3}, {"delay": 600}):
                app.task_named(name).using(**options).map(range(backlog))
        turn = Exchange("w", 1, 60 * MICRO, Demand(20, 20, ["a", "b"]), [], "")
        actions = {
            "claim": lambda: run(app.client.engine.exchange(turn, Report())),
            "enqueue": lambda: done.using(id="x").enqueue(1),
            "cancel": lambda: app.job("x").cancel(),
            "counts": app.queues,
            "filtered": lambda: app.jobs(state="pending", task="b", limit=20),
            "rare": lambda: app.jobs(state="failed"),
        }
        for sort in ("created", "priority"):
            for order in ("asc", "desc"):
                actions[sort, order] = lambda sort=sort, order=order: app.jobs(
                    sort=sort, order=order, limit=20
                )
        return {name: steps_of(app, action) for name, action in actions.items()}

    small, large = costs(100), costs(1000)
    assert all(small.values())
    assert {name: (small[name], cost) for name, cost in large.items() if cost > 1.5 * small[name]} == {}


def test_a_log_that_cannot_be_trimmed_does_not_make_a_stored_job_look_refused(tmp_path, monkeypatch):
    tries = []

    def no_room(connection):
        tries.append(connection)
        raise apsw.FullError

    monkeypatch.setattr("treadle.engines.sqlite.database.WAL_LIMIT", 0)
    monkeypatch.setattr("treadle.engines.sqlite.database._truncate_wal", no_room)
    app = treadle.App(f"sqlite:///{tmp_path}/jobs.db")
    job = app.task_named("work").enqueue()
    assert tries
    assert [each.id for each in app.jobs()] == [job.id]
    app.close()


@pytest.mark.parametrize("tasks", [2, 20])
def test_a_deep_page_is_the_same_however_it_is_found(monkeypatch, tasks):
    app, rng = treadle.App("memory://"), random.Random(tasks)
    calls = [
        app.task_named(f"t{rng.randrange(tasks)}").using(priority=rng.choice([0, 0, 5, -5])).prepare()
        for _ in range(200)
    ]
    for job in app.task_named("t").enqueue_many(calls)[::7]:
        job.cancel()

    def pages():
        return [
            run(app.client.engine.select(Query(task=task, sort=sort, descending=descending), offset, 30))
            for task in (None, "t1", "none")
            for sort in ("created", "priority")
            for descending in (True, False)
            for offset in (0, 5, 60, 120, 190, 200)
        ]

    shallow = pages()
    monkeypatch.setattr("treadle.engines.sqlite.listing._DEEP", 0)
    assert pages() == shallow
    assert len(shallow[0][0]) == 30


def test_a_first_write_to_a_locked_file_leaves_the_loop_running(tmp_path):
    other = apsw.Connection(str(tmp_path / "jobs.db"))
    other.execute("BEGIN IMMEDIATE")
    app = treadle.App(f"sqlite:///{tmp_path}/jobs.db?timeout=5")

    async def enqueue():
        asyncio.get_running_loop().call_later(0.2, other.close)
        return await app.task_named("echo").aenqueue()

    job = asyncio.run(enqueue())
    assert job.info().state == "pending"
    app.close()


def test_states_keep_the_numbers_that_released_files_hold():
    assert FROM_STORED == {
        -1: "pending",
        0: "scheduled",
        1: "waiting",
        2: "pending",
        3: "processing",
        4: "completed",
        5: "failed",
        6: "cancelled",
        7: "completed",
    }


def test_only_the_claim_of_plain_jobs_changes_a_state_without_running_the_triggers():
    text = "".join(file.read_text() for file in Path(scripts.__file__).with_name("sql").glob("*.sql"))
    updates = re.findall(r"UPDATE \$jobs\b.*?;$", text, flags=re.DOTALL | re.MULTILINE)
    moves = [each for each in updates if re.search(r"(SET|,)\s+state = ", each)]
    (silent,) = [each for each in moves if not re.search(r"(SET|,)\s+timer = ", each)]
    assert len(moves) > 5
    assert "FROM claimed" in silent


def test_a_sweep_of_steps_costs_no_more_when_a_job_has_more_of_them():
    def cost(steps):
        app = treadle.App("memory://")
        key, engine = app.task_named("t").enqueue().key, app.client.engine
        for number in range(steps):
            run(engine.save_step(SaveStep(None, key, f"step {number}", b"\xc0")))
        channel, namespace = engine.database.durable, engine.database.namespace
        channel.use(call, "discard_steps", (key, DELETED))
        swept = steps_of(app, lambda: channel.use(call, "sweep_steps", (10,)))
        assert channel.use(read, f'SELECT count(*) FROM "{scripts.prefix(namespace)}steps"') == steps - 10
        return swept

    assert 0 < cost(1000) < 1.5 * cost(100)
