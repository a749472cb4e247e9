"""A later release migrates a released store once, and locks out the older releases that are still running."""

import json
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import apsw
import pytest
import redis

import treadle
from tests.engines.test_sqlite import execute
from tests.support import advance, drain, eventually
from tests.upgrade.conftest import FIRST_RELEASE
from tests.upgrade.shop import VALUES, Shop
from treadle.engines.redis import scripts as lua
from treadle.engines.sqlite import migrations

NEWER = "format 3, and this Treadle reads up to 2"

only_redis = pytest.mark.parametrize("engine", ["redis"])
only_sqlite = pytest.mark.parametrize("engine", ["sqlite"])

# Each piece adds its migration's number and its cursor to a list. It fails while the key `broken` names its cursor.
THREE_PIECES = """
if redis.call('GET', 'broken') == cursor then error('broken') end
redis.call('RPUSH', 'pieces', ARGV[1] .. cursor)
return ({[''] = 'b', b = 'c'})[cursor]
"""


def enqueue(url, namespace="treadle"):
    with closing(treadle.App(url, namespace=namespace)) as app:
        return app.task_named("t").enqueue().id


def path_of(url):
    return url.removeprefix("sqlite:///")


def everything_in(url):
    if url.startswith("sqlite"):
        tables = execute(path_of(url), "SELECT name FROM sqlite_schema WHERE type = 'table'")
        return {name: execute(path_of(url), f'SELECT * FROM "{name}"') for (name,) in tables}
    with redis.Redis.from_url(url) as server:
        return {key: server.dump(key) for key in server.scan_iter() if server.ttl(key) == -1}


def test_processes_that_start_together_apply_each_migration_once(released_url, engine, add_migration):
    add_migration(THREE_PIECES, "CREATE TABLE $pieces (piece); INSERT INTO $pieces VALUES (2);")
    add_migration(THREE_PIECES, "INSERT INTO $pieces VALUES (3);")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(enqueue, [released_url] * 8))) == 8
    if engine == "redis":
        with redis.Redis.from_url(released_url) as server:
            assert server.lrange("pieces", 0, -1) == b"3 3b 3c 4 4b 4c".split()
            assert server.hmget("{treadle}:meta", "format", "migrating") == [b"4", None]
    else:
        found = execute(path_of(released_url), 'SELECT * FROM "treadle/pieces"; PRAGMA user_version')
        assert found == [(2,), (3,), (4,)]
    with closing(treadle.App(released_url)) as app:
        shop = Shop(app)
        advance(app, 1)
        drain(app, queues=["default"], concurrency=1)
        assert shop.seen[0] == VALUES


@only_sqlite
def test_a_migration_that_another_process_applies_first_is_not_repeated(
    released_url, add_migration, monkeypatch
):
    add_migration(statements="CREATE TABLE $pieces (piece); INSERT INTO $pieces VALUES (2);")
    read_schema = migrations.read_schema

    def overtaken(connection):
        monkeypatch.setattr(migrations, "read_schema", read_schema)
        outdated = read_schema(connection)
        with closing(apsw.Connection(path_of(released_url))) as other:
            migrations.migrate(other, "treadle")
        return outdated

    monkeypatch.setattr(migrations, "read_schema", overtaken)
    enqueue(released_url)
    assert execute(path_of(released_url), 'SELECT * FROM "treadle/pieces"') == [(2,)]


@only_redis
def test_no_job_is_written_until_an_interrupted_migration_has_been_carried_on(released_url, add_migration):
    add_migration(THREE_PIECES)
    with redis.Redis.from_url(released_url) as server:
        jobs = server.hlen("{treadle}:bodies")
        server.set("broken", "c")
        for _ in range(2):
            with pytest.raises(treadle.StoreError, match="broken"):
                enqueue(released_url)
        assert server.hlen("{treadle}:bodies") == jobs
        server.delete("broken")
        enqueue(released_url)
        assert server.lrange("pieces", 0, -1) == b"3 3b 3c".split()
        assert server.hlen("{treadle}:bodies") == jobs + 1


@only_redis
def test_a_server_that_is_emptied_under_a_running_process_gets_its_format_again(released_url, add_migration):
    add_migration()
    with closing(treadle.App(released_url)) as app, redis.Redis.from_url(released_url) as server:
        app.task_named("t").enqueue()
        server.flushall()
        app.task_named("t").enqueue()
        assert server.hget("{treadle}:meta", "format") == b"3"


@pytest.mark.parametrize("older", ["0.1.0", "this release"])
def test_a_running_older_release_writes_nothing_more(older, released_url, engine, add_migration, tmp_path):
    environment, reason, worker = dict(os.environ), NEWER, "stops"
    if older == "0.1.0":
        with tarfile.open(FIRST_RELEASE / "code.tar.xz") as code:
            code.extractall(tmp_path / "code", filter="data")
        environment["PYTHONPATH"], worker = str(tmp_path / "code"), "idles"
        reason = "now in format 2, which only a newer" if engine == "sqlite" else "perform arithmetic"
    command = [sys.executable, "-m", "tests.upgrade.older_process", released_url, reason, worker]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2], text=True, **pipes) as old:
        try:
            assert old.stdout.readline() == "ready\n", old.stderr.read()
            if engine == "redis":
                with redis.Redis.from_url(released_url) as server:
                    eventually(lambda: server.pubsub_channels("{mixed}:finished"))
            if older == "this release":
                add_migration()
            enqueue(released_url, "mixed")
            migrated = everything_in(released_url)
            output, log = old.communicate("\n", timeout=60)
        finally:
            old.kill()
    assert old.returncode == 0, log
    errors = json.loads(output)
    assert len(errors) == 7
    assert {write: error for write, error in errors.items() if reason not in str(error)} == {}
    assert "Upgrade" in log
    assert everything_in(released_url) == migrated


@only_sqlite
def test_every_table_of_every_namespace_is_closed_to_older_releases(released_url, add_migration):
    path = path_of(released_url)
    enqueue(released_url, "other")
    tables = everything_in(released_url)
    assert {"treadle/entries", "other/jobs"} < tables.keys()
    add_migration()
    enqueue(released_url)
    with closing(apsw.Connection(path)) as older:
        for table in tables:
            ((column,),) = older.execute("SELECT name FROM pragma_table_info(?) LIMIT 1", (table,))
            for write in ('INSERT INTO "{}" DEFAULT VALUES', 'UPDATE "{}" SET "{}" = 1', 'DELETE FROM "{}"'):
                with pytest.raises(apsw.SQLError, match="Upgrade Treadle"):
                    older.execute(write.format(table, column))


@only_redis
def test_every_script_on_jobs_refuses_a_newer_format_before_anything_else(released_url):
    names = [file.relative_to(lua.FOLDER).with_suffix("").as_posix() for file in lua.FOLDER.rglob("*.lua")]
    sources = [lua.load(name).source for name in names if name.startswith(("jobs", "workers", "primitives"))]
    assert len(sources) > 20
    with redis.Redis.from_url(released_url) as server:
        server.hset("{treadle}:meta", "format", lua.FORMAT + 1)
        for source in sources:
            with pytest.raises(redis.ResponseError, match="NEWER"):
                server.eval(source, 2, "{treadle}:meta", "{treadle}:absent")


def test_a_supervisor_exits_and_says_why(released_url, add_migration, tmp_path):
    (tmp_path / "tasks.py").write_text(
        f"import treadle\napp = treadle.App({released_url!r}, namespace='mixed')\napp.task(name='t')(lambda: 7)"
    )
    command = [sys.executable, "-m", "treadle", "worker", "tasks:app", "--processes", "1"]
    with subprocess.Popen(command, cwd=tmp_path, text=True, stderr=subprocess.PIPE) as supervisor:
        try:
            with closing(treadle.App(released_url, namespace="mixed")) as app:
                assert app.task_named("t").enqueue().result(60) == 7
            add_migration()
            enqueue(released_url, "mixed")
            _, log = supervisor.communicate(timeout=60)
        finally:
            supervisor.terminate()
    assert supervisor.returncode == 1
    assert f"{NEWER}. Upgrade it." in " ".join(log.split())[-300:]
