"""What a move refuses, and that one which was interrupted can be repeated."""

import gzip
import itertools
import time

import pytest
import redis

from tests.moving.shop import Shop, assert_arrived, claim, contents
from tests.support import advance, drain
from treadle import MoveFailed, UnstorableValue
from treadle.moving import export_to, import_from, migrate


def after(pieces, action):
    """A progress callback that acts once so many pieces have moved."""
    numbers = itertools.count(1)
    return lambda _: next(numbers) == pieces and action()


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("target", ["sqlite", "redis", "postgres"])
def test_a_move_that_is_interrupted_again_and_again_ends_whole(new_app, target):
    old, new = Shop(new_app("sqlite"), mended=False).fill().app, new_app(target)
    old.client.engine.priority_queues.stage("q", [b"low"]).send(None).run()
    for pieces in itertools.count(1):
        try:
            counts = migrate(old, new, progress=after(pieces, interrupt))
            break
        except KeyboardInterrupt:
            with pytest.raises(MoveFailed, match="part of a move that was interrupted"):
                migrate(new, new_app("memory"))
    assert pieces > 8 and counts["staged items"] == 1
    assert_arrived(contents(old), contents(new))
    with pytest.raises(MoveFailed, match="is not empty"):
        migrate(old, new)


def test_an_interrupted_move_is_not_finished_from_other_data(new_app):
    shop, new = Shop(new_app("sqlite")), new_app("redis")
    job = shop.echo.enqueue(1)
    with pytest.raises(KeyboardInterrupt):
        migrate(shop.app, new, progress=after(1, interrupt))
    job.cancel()
    with pytest.raises(MoveFailed, match="source that has changed"):
        migrate(shop.app, new)


@pytest.mark.parametrize("target", ["sqlite", "redis", "postgres"])
def test_no_worker_starts_on_part_of_a_move(new_app, target):
    old, new = Shop(new_app("sqlite")), Shop(new_app(target))
    old.echo.map(range(1200))
    with pytest.raises(KeyboardInterrupt):
        migrate(old.app, new.app, progress=after(1, interrupt))
    with pytest.raises(MoveFailed, match="part of a move"):
        drain(new.app)
    with pytest.raises(MoveFailed, match="part of a move"), new.app.worker():
        pass
    assert migrate(old.app, new.app) == {"pending jobs": 1200}
    drain(new.app)
    assert new.app.jobs("completed").total == 1200


def test_live_workers_are_refused_at_either_end(app, new_app, tmp_path):
    claim(app, "default", 0, lease=10**8)
    for move in (
        lambda: export_to(app, tmp_path / "out"),
        lambda: migrate(app, new_app("memory")),
        lambda: migrate(new_app("memory"), app),
    ):
        with pytest.raises(MoveFailed, match="live workers, such as w"):
            move()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "occupy",
    [
        lambda app: app.task_named("t").enqueue(),
        lambda app: app.queue().pause(),
        lambda app: app.schedules.add("s", app.task_named("t").prepare(), every=60),
        lambda app: app.store.set("k", 1, ttl=60),
        lambda app: app.priority_queue("q").push("a", 1),
        lambda app: app.pipe("p").add(1, "done", "a"),
    ],
)
def test_a_target_that_holds_anything_is_left_alone(app, new_app, occupy):
    occupy(app)
    old, before = new_app("memory"), contents(app)
    old.store.set("other", 1)
    with pytest.raises(MoveFailed, match="is not empty"):
        migrate(old, app)
    assert contents(app) == before


def test_a_write_to_either_end_during_a_move_fails_it(app, new_app, tmp_path):
    shop, new = Shop(app), new_app("sqlite")
    shop.echo.enqueue(1), app.store.set("k", 1)
    with pytest.raises(MoveFailed, match=r"changed while it was being read \(pending jobs: 2, not 1\)"):
        export_to(app, tmp_path / "out", progress=after(2, lambda: shop.echo.enqueue(2)))
    assert not list(tmp_path.glob("*out*")) and not list(tmp_path.glob(".treadle*"))
    with pytest.raises(MoveFailed, match=r"does not hold what was sent \(keys: 0, not 1\)"):
        migrate(app, new, progress=after(2, lambda: new.store.delete("k")))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda lines: [], "not a Treadle export"),
        (lambda lines: [b"id,name\n"], "not a Treadle export"),
        (lambda lines: [gzip.compress(b"".join(lines))], "must end in .gz"),
        (lambda lines: [lines[0].replace(b'"version":2', b'"version":3'), *lines[1:]], "format 3"),
        (lambda lines: lines[:-1], "no end record"),
        (lambda lines: [*lines[:2], lines[2][:20]], "at line 3"),
        (lambda lines: [lines[0], *lines[2:]], "has been changed"),
        (lambda lines: [line.replace(b"echo", b"ohce") for line in lines], "has been changed"),
        (lambda lines: lines + lines, "has been changed"),
    ],
)
def test_a_bad_file_is_refused_before_the_first_write(new_app, tmp_path, spoil, complaint):
    shop, new, path = Shop(new_app("memory")), new_app("memory"), tmp_path / "out.jsonl"
    shop.echo.enqueue(1), shop.app.store.set("k", 1)
    export_to(shop.app, path)
    path.write_bytes(b"".join(spoil(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(MoveFailed, match=complaint):
        import_from(new, path)
    assert not any(contents(new).values()) and not new.private_store.keys()


def test_files_are_private_and_never_replaced_by_accident(new_app, tmp_path):
    app, path = new_app("sqlite"), tmp_path / "out.gz"
    app.store.set("k", 1)
    export_to(app, path)
    assert path.stat().st_mode & 0o777 == 0o600 and b'"keys":1' in gzip.decompress(path.read_bytes())
    with pytest.raises(MoveFailed, match="exists"):
        export_to(app, path)
    with pytest.raises(MoveFailed, match="not a file that an export can replace"):
        export_to(app, app.address.removeprefix("sqlite:///"), replace=True)
    export_to(app, path, replace=True)
    path.write_bytes(path.read_bytes()[:-6])
    for bad in (path, tmp_path / "missing"):
        with pytest.raises(MoveFailed, match="cannot be used"):
            import_from(new_app("memory"), bad)


def test_time_in_a_file_counts_against_a_ttl(new_app, tmp_path, monkeypatch):
    old, new = new_app("sqlite"), new_app("sqlite")
    old.store.set("brief", 1, ttl=60), old.store.set("long", 1, ttl=600), old.store.set("over", 1, ttl=1)
    advance(old, 2)
    assert export_to(old, tmp_path / "out") == {"expiring keys": 2}
    now = time.time_ns() // 10**6
    monkeypatch.setattr("treadle.moving.importer._now", lambda: now + 100_000)
    import_from(new, tmp_path / "out")
    assert new.store.keys() == ["long"] and 400 < new.store.ttl("long") <= 500


@pytest.mark.parametrize(
    "command",
    [
        (b"SADD", b"{}%b|p:caf\xe9:state:collector", "member"),
        (b"SADD", b"{}%b|rpq|names", b"caf\xe9"),
        (b"SET", b"{}%b/store/caf\xe9", "1"),
    ],
    ids=["pipe", "priority queue", "store"],
)
def test_a_name_that_is_not_utf8_is_refused(new_app, redis_url, tmp_path, command):
    app, (verb, key, value) = new_app("redis"), command
    app.pipe("p").add("café", "collector", "member")
    redis.Redis.from_url(redis_url).execute_command(verb, key % app.namespace.encode(), value)
    assert {*app.pipe("p").ids(), *app.priority_queues(), *app.store.keys()} == {"café", "caf\ufffd"}
    with pytest.raises(MoveFailed, match=r"caf\\xe9.* is not UTF-8"):
        export_to(app, tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_names_that_are_not_utf8_are_counted_and_removed(new_app, redis_url, tmp_path):
    app, client = new_app("redis"), redis.Redis.from_url(redis_url)
    pipe, home = app.pipe("p"), b"{}" + app.namespace.encode()
    pipe.add(1, "collector", "member")
    client.sadd(home + b"|p:\xff", "a set that is no part of the pipe")
    assert export_to(app, tmp_path / "all") == {"pipes": 1, "pipe members": 1}

    client.sadd(home + b"|p:\xff:state:collector", "member")
    client.mset({home + b"/store/\xfe": 1, home + b"/store/\xff": 2})
    with pytest.raises(UnstorableValue, match=r"the id b'\\xff' is not UTF-8"):
        pipe.process(app.task_named("task"))
    assert (pipe.counts()["collector"], app.store.size()) == (2, 2)
    pipe.drop(), app.store.flush()
    assert client.keys(home + b"*") == [home + b"|p:\xff"]
