"""A store that version 0.1.0 wrote, and a later release that migrates it."""

import gzip
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.harness import redis_server
from treadle.engines.redis import scripts as lua
from treadle.engines.sqlite import migrations
from treadle.engines.sqlite import scripts as sql

FIRST_RELEASE = Path(__file__).with_name("0.1.0")


@pytest.fixture(params=["sqlite", "redis"])
def engine(request):
    return request.param


@pytest.fixture
def released_url(engine, tmp_path):
    for fixture, name in (("sqlite.db.gz", "treadle.db"), ("redis.rdb.gz", "dump.rdb")):
        (tmp_path / name).write_bytes(gzip.decompress((FIRST_RELEASE / fixture).read_bytes()))
    with ExitStack() as stack:
        if engine == "redis":
            yield stack.enter_context(redis_server("--dir", str(tmp_path)))
        else:
            yield f"sqlite:///{tmp_path}/treadle.db"


@pytest.fixture
def add_migration(monkeypatch, tmp_path):
    """Makes this process a later release. Each call raises both engines' formats, with a migration for each."""
    lua_folder = shutil.copytree(lua.FOLDER, tmp_path / "lua")
    sql_folder = shutil.copytree(sql._FOLDER, tmp_path / "sql")
    (lua_folder / "migrations").mkdir(exist_ok=True)
    monkeypatch.setattr(lua, "FOLDER", lua_folder)
    monkeypatch.setattr(sql, "_FOLDER", sql_folder)

    def add(step="", statements=""):
        monkeypatch.setattr(lua, "FORMAT", lua.FORMAT + 1)
        (lua_folder / "migrations" / f"{lua.FORMAT}.lua").write_text(
            f"#!lua flags=allow-oom\n--#include lib/migration\nreturn migrate(function(cursor) {step} end)"
        )
        number = max(migrations.MIGRATIONS) + 1
        name = f"migration_{number}"
        (sql_folder / f"{name}.sql").write_text(f"CREATE TABLE ${name} (unused); {statements}")
        monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)
        monkeypatch.setitem(migrations.MIGRATIONS, number, migrations.Migration((name,), name))
        lua.load.cache_clear()
        sql.load.cache_clear()

    yield add
    lua.load.cache_clear()
    sql.load.cache_clear()
