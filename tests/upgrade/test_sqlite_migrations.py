"""A released SQLite file is migrated whole or not at all."""

import gzip
from contextlib import closing
from pathlib import Path

import pytest

import treadle
from tests.engines.test_sqlite import enqueue_to, execute
from treadle.moving import export_to, import_from


@pytest.fixture
def released(tmp_path):
    path = tmp_path / "released.db"
    path.write_bytes(gzip.decompress((Path(__file__).parent / "0.1.0" / "sqlite.db.gz").read_bytes()))
    return path


def schema_of(path):
    return dict(
        execute(
            path, "SELECT name, sql FROM sqlite_schema WHERE tbl_name LIKE 'treadle/%' AND type <> 'trigger'"
        )
    )


def test_a_migrated_file_is_like_a_new_one(released, tmp_path):
    enqueue_to(released)
    enqueue_to(tmp_path / "new.db")
    assert schema_of(released).keys() == schema_of(tmp_path / "new.db").keys()
    columns = "SELECT name FROM pragma_table_info('treadle/jobs')"
    assert execute(released, columns) == execute(tmp_path / "new.db", columns)
    assert execute(released, "PRAGMA user_version") == [(2,)]


def test_a_migration_that_fails_halfway_changes_nothing_and_can_run_again(released):
    # This index takes the name of a table that the migration creates.
    execute(released, 'CREATE INDEX "treadle/discarded_steps" ON "treadle/paused" (queue)')
    before = schema_of(released)
    with pytest.raises(treadle.StoreError, match="already an index"):
        enqueue_to(released)
    assert schema_of(released) == before

    execute(released, 'DROP INDEX "treadle/discarded_steps"')
    enqueue_to(released)
    assert "treadle/created" in schema_of(released)


def test_a_released_file_can_be_exported_before_anything_has_migrated_it(released, tmp_path):
    execute(released, 'UPDATE "treadle/sessions" SET expires = 0')
    ((jobs,),) = execute(released, 'SELECT count(*) FROM "treadle/jobs"')
    with closing(treadle.App(f"sqlite:///{released}")) as app:
        export_to(app, tmp_path / "export.jsonl")
    with closing(treadle.App("memory://")) as copy:
        import_from(copy, tmp_path / "export.jsonl")
        assert copy.jobs().total == jobs > 0
