"""What is particular to a PostgreSQL server: its schema, roles, connections, poolers, outages and vacuum."""

import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psycopg
import pytest

import treadle
from benchmarks.chaos.proxy import Proxy
from benchmarks.postgres import NO_DURABILITY, pgbouncer, postgres_server
from tests.support import advance, drain, eventually
from treadle.engines import admin_of, ops
from treadle.engines.postgres import admin, wire
from treadle.engines.postgres.arguments import numbers
from treadle.engines.records import MICRO, Completions, Demand, Exchange, Gate, Quota, Report, Retention


@pytest.fixture
def app(postgres_url, namespace):
    with closing(treadle.App(f"{postgres_url}?application_name={namespace}", namespace=namespace)) as app:
        yield app


@pytest.fixture
def superuser(connect, postgres_url):
    return connect(postgres_url.replace("//app@", "//admin@"), autocommit=True)


@pytest.fixture
def proxy(postgres_url):
    with closing(Proxy(int(postgres_url.rpartition(":")[2].partition("/")[0]))) as proxy:
        proxy.url = f"postgresql://app@127.0.0.1:{proxy.port}/app"
        yield proxy


WAITS_FOR_STANDBY = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def together(count, work):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: (barrier.wait(), work(number))[1], range(count)))


def test_many_clients_start_together(postgres_url, namespace):
    def enqueue(number):
        with closing(treadle.App(postgres_url, namespace=namespace)) as app:
            return app.task_named("echo").using(unique="key").enqueue(number).id

    assert len(set(together(8, enqueue))) == 1


def test_workers_that_race_share_the_last_places_of_a_limit(postgres_url, app, echo):
    echo.map(range(20))
    demand = Demand(5, 5, ["echo"], {"echo": Gate(limit=Quota("echo", running=3))})

    def claim(number):
        with closing(treadle.App(postgres_url, namespace=app.namespace)) as other:
            claims = ops.run(
                other.client.engine.exchange(Exchange(f"{number}", 1, 60 * MICRO, demand, [], ""), Report())
            ).claims
            return len(claims.keys) if claims else 0

    assert sum(together(8, claim)) == 3


def test_children_that_are_linked_as_their_parents_complete_all_run(app, echo):
    with app.worker():
        children = together(4, lambda _: [echo.using(after=echo.enqueue()).enqueue(1) for _ in range(40)])
        assert [job.result(20) for jobs in children for job in jobs] == [1] * 160


def test_an_exchange_that_was_overtaken_claims_nothing(app, echo):
    engine, job = app.client.engine, echo.enqueue()
    ops.run(engine.exchange(Exchange("worker", 2, MICRO, Demand(0, 0, []), [], ""), Report()))
    with pytest.raises(treadle.StoreError, match="overtaken"):
        ops.run(engine.exchange(Exchange("worker", 1, MICRO, Demand(1, 1, ["echo"])), Report()))
    assert job.info().state == "pending"


def test_a_busy_worker_holds_at_most_three_connections(app, echo, superuser):
    @app.task
    def busy(number):
        app.store.incr("count")
        return echo.enqueue(number).result(20)

    seen, query = set(), "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    with app.worker(concurrency=16):
        busy.map(range(100))
        eventually(
            lambda: (
                seen.update(superuser.execute(query, [app.namespace]))
                or app.jobs(state="completed", limit=0).total == 200
            )
        )
    assert len(seen) == 3


def test_the_printed_schema_serves_a_role_that_can_create_nothing(
    superuser, connect, postgres_url, namespace
):
    superuser.execute(f'CREATE ROLE "{namespace}" LOGIN')
    url = postgres_url.replace("//app@", f"//{namespace}@")
    with closing(treadle.App(url, namespace=namespace)) as app:
        echo = app.task(name="echo")(lambda value: value)
        with pytest.raises(treadle.StoreError, match="treadle schema"):
            echo.enqueue(1)
        command = [sys.executable, "-m", "treadle", "schema", "--namespace", namespace, "--grant", namespace]
        connect(autocommit=True).execute(subprocess.check_output(command))
        with app.worker():
            assert echo.using(connection=connect(url, autocommit=True)).enqueue(2).result(10) == 2


def test_it_works_behind_pgbouncer_in_transaction_mode(postgres_url, namespace):
    with pgbouncer(postgres_url) as url, closing(treadle.App(url, namespace=namespace)) as app:
        echo = app.task(name="echo")(lambda value: value)
        with app.worker(), psycopg.connect(url, prepare_threshold=None) as connection:
            assert together(6, lambda number: echo.enqueue(number).result(10)) == list(range(6))
            job = echo.using(connection=connection).enqueue("committed")
            connection.commit()
            assert job.result(10) == "committed"
        assert "polling" in list(admin_of(app.client.engine).examine())[-1].detail


def test_a_database_that_defaults_to_serializable(postgres_url, namespace):
    url = f"{postgres_url}?options=-c%20default_transaction_isolation%3Dserializable"
    with closing(treadle.App(url, namespace=namespace)) as app:
        counts = together(4, lambda _: [app.store.incr("count") for _ in range(25)])
    assert sorted(count for each in counts for count in each) == list(range(1, 101))


@pytest.mark.parametrize("fault", ["lost reply", "silent link"])
def test_a_write_is_applied_once_whatever_becomes_of_its_message(proxy, namespace, fault, monkeypatch):
    monkeypatch.setattr(wire, "_QUICK", 60)
    with closing(treadle.App(f"{proxy.url}?timeout=2", namespace=namespace)) as app:
        queue, echo = app.priority_queue("books"), app.task_named("echo")
        queue.push_many([("a", 2), ("b", 1)])
        for write, expected in [
            (lambda: echo.using(id="one", on_conflict="error").enqueue().created, True),
            (lambda: app.task_named("first in its line").enqueue().created, True),
            (lambda: echo.enqueue().created, True),
            (lambda: app.store.incr("count"), 1),
            (queue.pop, ["a"]),
        ]:
            proxy.lose_reply(reply=b"CALL") if fault == "lost reply" else proxy.silence()
            assert write() == expected
        assert (app.jobs().total, app.store.get("count"), queue.pop()) == (3, 1, ["b"])
        assert proxy.lost_replies == (5 if fault == "lost reply" else 0)


def test_an_outage_says_whether_the_write_may_have_been_made(proxy, namespace):
    with closing(treadle.App(f"{proxy.url}?timeout=1", namespace=namespace)) as app:
        app.store.set("key", 0)
        proxy.lose_reply(reply=b"CALL", meanwhile=lambda: setattr(proxy, "down", True))
        with pytest.raises(treadle.OutcomeUnknown):
            app.store.set("key", 1)
        with pytest.raises(treadle.StoreUnavailable) as refusal:
            app.store.set("key", 2)
        proxy.down = False
        assert refusal.type is treadle.StoreUnavailable and app.store.get("key") == 1


@pytest.mark.parametrize("writer", ["producer", "worker"])
def test_changes_to_the_tallies_do_not_pile_up(app, echo, connect, writer):
    engine, connection = app.client.engine, connect(autocommit=True)
    changes = f'"{engine.wire.schema}".tally_changes'
    echo.enqueue()
    connection.execute(f"INSERT INTO {changes} SELECT 'pending', 1, 0, 0 FROM generate_series(1, 600)")
    for number in range(1, 65):
        if writer == "producer":
            echo.enqueue()
        else:
            ops.run(engine.exchange(Exchange("session", number, 60 * MICRO, Demand(0, 0, [])), Report()))
    assert connection.execute(f"SELECT count(*) FROM {changes}").fetchone()[0] < 65
    assert app.jobs().total == (65 if writer == "producer" else 1)


def test_a_bulk_change_folds_its_changes_to_the_tallies(app, echo, connect):
    echo.using(delay=3600).map(range(3000))
    assert app.cancel_jobs("scheduled") == 3000
    changes = f'"{app.client.engine.wire.schema}".tally_changes'
    assert connect(autocommit=True).execute(f"SELECT count(*) FROM {changes}").fetchone()[0] <= 500


def test_the_endings_list_each_ended_job_once_and_go_with_their_jobs(app, echo, connect):
    connection, chance = connect(autocommit=True), random.Random(0)
    connection.execute(f'SET search_path = "{app.client.engine.wire.schema}"')

    def check():
        def column(query):
            return sorted(value for (value,) in connection.execute(query))

        keys = column("SELECT key FROM places WHERE state IN ('completed', 'cancelled')")
        assert column("SELECT key FROM endings, jobs_of(endings)") == keys
        assert column("SELECT low FROM endings WHERE NOT EXISTS (SELECT FROM jobs_of(endings))") == []
        return len(keys)

    jobs = echo.enqueue_many(echo.using(priority=chance.choice([0, 0, 1])).prepare(n) for n in range(600))
    needs_its_parent = echo.using(after=jobs[-1], delay=3600).enqueue()
    for job in jobs[:40]:
        job.cancel()
    for job in jobs[:10]:
        job.retry()
    drain(app)
    assert check() == 600
    for job in chance.sample(jobs[:-1], 100):
        job.delete()
    assert check() == 500
    for most in (300, 0):
        ops.run(app.client.engine.prune(Retention(3600 * MICRO, most, 2**40, None)))
        assert check() == most
    needs_its_parent.delete()
    advance(app, 3601)  # The parent's timer makes it prunable again.
    ops.run(app.client.engine.exchange(Exchange("session", 1, 60 * MICRO, Demand(0, 0, [])), Report()))
    assert check() == 1


def test_an_enqueue_that_waits_for_a_slow_disk_holds_up_no_other_write(connect):
    with (
        postgres_server(*NO_DURABILITY, "wal_level=replica", "max_wal_senders=1") as server,
        closing(treadle.App(server.url)) as app,
        ThreadPoolExecutor() as pool,
    ):
        app.task_named("echo").enqueue()
        server.run_sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        server.stop()
        server.start()
        watcher = connect(server.admin_url, autocommit=True)

        def enqueue_slowly():
            """Return whether the lock was free while the commit waited for the standby."""
            enqueued = pool.submit(app.task_named("echo").enqueue)
            eventually(lambda: watcher.execute(f"SELECT pid {WAITS_FOR_STANDBY}").fetchone())
            (is_free,) = watcher.execute(
                "SELECT pg_try_advisory_xact_lock(treadle.lock_space(), 1)"
            ).fetchone()
            watcher.execute(f"SELECT pg_cancel_backend(pid) {WAITS_FOR_STANDBY}")  # It ends only the wait.
            enqueued.result()
            return is_free

        app.client.engine.wire._is_quick = True
        assert not enqueue_slowly()  # This one shows the client that commits have become slow.
        assert enqueue_slowly()


@pytest.mark.parametrize(("running", "wakes"), [(2, False), (1, True)])
def test_freeing_a_limit_wakes_workers_only_if_it_has_held_one_back(app, echo, running, wakes):
    engine, gates = app.client.engine, {"echo": Gate(limit=Quota("echo", running=running))}

    def exchange(number, jobs, report, holding=None):
        request = Exchange("session", number, 60 * MICRO, Demand(jobs, jobs, ["echo"], gates), holding, "{}")
        return ops.run(engine.exchange(request, report))

    def bell():
        return ops.run(engine.wire.read("read_wakeups", numbers([])))[0][0]

    echo.map(range(3))
    claims, before = exchange(1, 2, Report(), holding=[]).claims, bell()
    exchange(2, 0, Report({claims.lines[0]: Completions(claims.keys[:1], [b"result"])}))
    assert (bell() != before) == wakes


def _has_waiters(connection):
    return connection.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()


def test_every_acknowledged_job_survives_a_crash(connect, monkeypatch):
    monkeypatch.setattr(wire, "_QUICK", 60)
    # The server leaves a commit that nobody waits for in memory for ten seconds.
    with (
        postgres_server(*NO_DURABILITY, "wal_writer_delay=10s") as server,
        closing(treadle.App(server.url)) as app,
    ):
        echo, jobs = app.task_named("echo"), []
        for has_to_wait in False, True:  # An enqueue that has waited for the lock commits in another way.
            jobs += [echo.enqueue(len(jobs) + number) for number in range(10)]
            if has_to_wait:
                (holder := connect(server.url)).execute("SELECT treadle.begin_write(1)")
                with ThreadPoolExecutor() as pool:
                    enqueued = pool.submit(echo.enqueue, len(jobs))
                    eventually(partial(_has_waiters, holder))
                    holder.close()
                jobs.append(enqueued.result())
            server.kill()
            server.start()
            assert [job.info().args[0] for job in jobs] == list(range(len(jobs)))


def test_a_newer_format_locks_out_a_client_that_is_connected(app, echo, connect):
    echo.enqueue()
    schema = f'"{app.client.engine.wire.schema}"'
    connect(autocommit=True).execute(
        f"UPDATE {schema}.meta SET format = 2; DROP PROCEDURE {schema}.insert_one"
    )
    with pytest.raises(treadle.StoreError, match="format 2"):
        echo.enqueue()


def test_keys_and_items_too_long_for_an_index(app):
    start = "xé" * 340
    names = [start + end for end in "cab"]
    for name in names:
        app.store.set(name, name[-1])
    assert sorted(app.store.keys(start + "*")) == sorted(names) and app.store.get(names[0]) == "c"
    (queue := app.priority_queue("long")).push_many((start * 9 + "\0" + name, 1) for name in names * 2)
    assert [item[-1] for item in queue.pop(5, order="asc")] == ["a", "b", "c"]


def test_a_claim_beside_an_old_snapshot_does_not_walk_over_finished_jobs(app, echo, connect):
    app.queues()
    connect().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    echo.map(range(20_000))
    drain(app)
    echo.enqueue()
    connection, schema = connect(), f'"{app.client.engine.wire.schema}"'
    demand = '{"jobs": 1, "slots": 1, "tasks": {"echo": {}}, "after_queue": ""}'
    connection.execute(
        f"SELECT {schema}.exchange('new', 1, 1, %s, '{{}}', '', NULL, NULL, NULL, NULL, 0, '', '{{}}', 0)",
        [demand],
    )
    query = f"SELECT pg_stat_get_xact_tuples_returned('{schema}.places_pkey'::regclass)"
    assert 0 < connection.execute(query).fetchone()[0] < 20


def test_doctor_names_an_old_snapshot_and_rows_that_vacuum_has_left(app, echo, connect, monkeypatch):
    def levels():
        return {each.check: each for each in admin_of(app.client.engine).examine() if each.level != "ok"}

    assert levels().keys() == {"persistence"}  # The tests' server does not sync.
    (reader := connect()).execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    monkeypatch.setattr(admin, "OLD_SECONDS", 0.01)
    monkeypatch.setattr(admin, "MANY_DEAD_ROWS", 100)
    echo.map(range(200))
    app.queue().purge()
    time.sleep(0.01)
    eventually(lambda: app.close() or "vacuum" in levels())
    assert str(reader.info.backend_pid) in levels()["snapshots"].detail


@pytest.mark.parametrize(
    "url",
    [
        "me:hun%zzter2@127.0.0.1:1/db",
        "me:hun@ter2@127.0.0.1:1/db",
        "me:hun/ter2@127.0.0.1:1/db",
        "me:hunter2@h/db?nope=1",
        "h/db?password=hun&ter2",
        "me:hun?ter2@h/db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(treadle.InvalidOption) as refusal:
        treadle.App(f"postgres://{url}")
    assert "ter2" not in str(refusal.value) and refusal.value.__context__ is None


def test_a_wrong_role_or_database_is_refused_at_once(postgres_url):
    for url in (postgres_url.replace("//app@", "//nobody:hunter2@"), postgres_url + "x"):
        with pytest.raises(treadle.StoreError, match="does not exist") as refusal:
            treadle.App(url).queues()
        assert refusal.type is treadle.StoreError and "hunter2" not in str(refusal.value)


def test_a_role_that_listens_to_a_workers_channel_learns_only_keys(postgres_url, namespace, connect):
    with closing(treadle.App(postgres_url, namespace=namespace)) as app:
        task = app.task(name="a")(lambda secret: None)
        with app.worker():
            stranger = connect(autocommit=True)
            stranger.execute(f"LISTEN {app.client.engine._inbox}")
            for _ in range(20):
                task.enqueue("hunter2").result(10)
            heard = [each.payload for each in stranger.notifies(timeout=0.2)]
    assert heard and all(map(str.isdigit, heard))
