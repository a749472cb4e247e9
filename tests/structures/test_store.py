"""The key-value store, on every engine."""

import asyncio
import os
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import redis

import treadle
from tests.support import advance, eventually
from treadle.engines.keyspace import Keyspace
from treadle.engines.ops import run
from treadle.structures.store import Store

VALUES = [
    *(None, True, 0, 49, -1, 2**63 - 1, 2**63, -(2**70), 1.0, "", "7", "é\0", b"", b"12"),
    *((1, [2]), {1: {"a"}}, Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC), b"x" * 300_000),
]


def test_values_come_back_as_they_were(app):
    values = {f"k{index}": value for index, value in enumerate(VALUES)}
    app.store.set_many(values)
    assert repr(app.store.get_many([*values, "missing"])) == repr(values)
    for value in VALUES:
        app.store.set("k", value)
        assert repr(app.store.get("k", "default")) == repr(value)
    assert app.store.get("missing", "default") == "default"


def test_a_large_value_is_replaced_and_removed_like_any_other(app):
    store, large = app.store, "x" * 5000
    assert store.add("k", large) and store.compare_and_set("k", large, large + "y")
    with pytest.raises(treadle.WrongType):
        store.incr("k")
    assert store.expire("k", 100) and store.get("k") == large + "y"
    store.set("k", "small")
    assert store.get("k") == "small"
    store.set("k", large)
    assert store.delete("k") and store.get("k") is None


def test_values_are_copied(app):
    app.store.set("k", value := {"a": [1]})
    value["a"].append(2)
    app.store.get("k")["a"].append(3)
    assert app.store.get("k") == {"a": [1]}


def test_an_expired_key_is_never_seen(app):
    store = app.store
    store.set_many(dict.fromkeys("abcdef", "old"), ttl=timedelta(minutes=5))
    store.set("kept", 1, ttl=300)
    store.set("kept", 2)
    assert 290 < store.ttl("a") <= 300
    assert (store.ttl("kept"), store.ttl("missing"), store.size()) == (-1, -2, 7)
    advance(app, 200)
    assert 90 < store.ttl("a") <= 100
    advance(app, 101)
    assert (store.get("a"), store.exists("a"), store.ttl("a"), store.get_many("ab"[i] for i in (0, 1))) == (
        None,
        False,
        -2,
        {},
    )
    assert (store.keys(), store.scan().keys, store.size()) == (["kept"], ["kept"], 1)
    assert (store.delete("b"), store.expire("c", 10), store.add("d", 1), store.incr("e")) == (
        False,
        False,
        True,
        1,
    )
    assert not store.compare_and_set("f", "old", "new")
    assert (store.ttl("d"), store.ttl("e")) == (-1, -1)


def test_keys_expire_in_real_time(app):
    app.store.set("k", 1, ttl=0.02)
    eventually(lambda: not app.store.exists("k"))
    assert app.store.size() == 0


def test_expire_and_delete(app):
    app.store.set("k", 1)
    assert app.store.expire("k", None) and app.store.expire("k", 100)
    assert 90 < app.store.ttl("k") <= 100
    assert app.store.expire("k", None) and app.store.ttl("k") == -1
    assert (app.store.delete("k"), app.store.delete("k"), app.store.expire("k", None)) == (True, False, False)


@pytest.mark.parametrize("start", [10**8 - 1, 10**14 - 1, 2**53, -2, 2**63 - 3])
def test_counters_are_exact(app, start):
    app.store.set("n", start)
    assert [app.store.incr("n"), app.store.incr("n"), app.store.get("n")] == [start + 1, start + 2, start + 2]
    assert app.store.incr("n", -start) == 2


def test_a_counter_gets_its_ttl_when_it_starts(app):
    assert app.store.incr("n", 5, ttl=100) == 5
    assert app.store.incr("n", ttl=1000) == 6
    assert 90 < app.store.ttl("n") <= 100


def test_incr_refuses_what_is_no_counter(app):
    for value in ("7", 1.0, True, None, 2**63 - 1, 2**63):
        app.store.set("k", value)
        with pytest.raises(treadle.WrongType, match="'k'"):
            app.store.incr("k")
        assert repr(app.store.get("k")) == repr(value)


def test_compare_and_set_goes_by_equality(app):
    assert not app.store.compare_and_set("k", 1, 2)
    assert app.store.compare_and_set("k", None, {"a": 1, "b": 2})
    assert app.store.compare_and_set("k", {"b": 2, "a": 1}, "next", ttl=100)
    assert not app.store.compare_and_set("k", None, "other")
    assert (app.store.get("k"), app.store.ttl("k") > 90) == ("next", True)


def test_races_have_one_winner(app):
    def race(number):
        for _ in range(10):
            app.store.incr("n")
            while not app.store.compare_and_set("list", old := app.store.get("list"), [*(old or ()), number]):
                pass
        return app.store.add("winner", number)

    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(race, range(4)))
    assert (app.store.get("n"), len(app.store.get("list")), sum(won)) == (40, 40, 1)
    assert won[app.store.get("winner")]


def test_patterns(app):
    keys = ["a(", "a*", "a.b", "a1", "aB", "a\\", "axb", "aé", "b", "{t}x"]
    app.store.set_many(dict.fromkeys(keys))
    expected = {
        "*": keys,
        "a.b": ["a.b"],
        "a(": ["a("],
        "a?": ["a(", "a*", "a1", "aB", "a\\", "aé"],
        "a[0-9]": ["a1"],
        "[^a]*": ["b", "{t}x"],
        "a\\*": ["a*"],
        "a\\\\": ["a\\"],
        "*b": ["a.b", "axb", "b"],
        "{t}*": ["{t}x"],
        "a[": [],
        "": [],
    }
    assert {pattern: app.store.keys(pattern) for pattern in expected} == expected


def test_no_pattern_takes_exponential_time(app):
    app.store.set("a" * 1000, 1)
    assert app.store.keys("*a" * 100 + "*b") == []


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_pages_miss_nothing_while_keys_are_deleted(app, limit):
    keys = [f"k{number}" for number in range(60)]
    app.store.set_many(dict.fromkeys([*keys, *(f"other{number}" for number in range(200))]))
    seen, cursor = [], None
    while True:
        page = app.store.scan("k*", cursor, limit)
        assert len(page.keys) <= limit
        seen += page.keys
        for key in page.keys[::2]:
            app.store.delete(key)
        if (cursor := page.cursor) is None:
            break
    assert set(seen) == set(keys)


def test_flush_takes_only_the_users_keys_of_this_namespace(app, url, namespace):
    other = treadle.App(url, namespace=f"{namespace}:store")
    job = app.task_named("task").enqueue()
    app.store.set_many({str(number): number for number in range(2500)})
    app.private_store.set("token", "secret")
    other.store.set("1", "theirs")
    assert (app.store.get("token"), app.store.keys("*o*"), app.store.size()) == (None, [], 2500)
    app.store.flush()
    assert (app.store.keys(), app.private_store.get("token"), other.store.get("1")) == (
        [],
        "secret",
        "theirs",
    )
    assert job.info().state == "pending"
    other.close()


def test_bad_input_changes_nothing(app):
    store = app.store
    store.set("k", 1)
    calls = [
        *(lambda ttl=ttl: store.set("k", 2, ttl) for ttl in (0, -1, "5", True, float("nan"), float("inf"))),
        *(lambda key=key: store.set(key, 2) for key in ("", 1, None, [], "\ud800", "é" * 513)),
        lambda: store.set("k", object()),
        lambda: store.set_many({"k": 2, "other": object()}),
        lambda: store.set_many([1]),
        lambda: store.get_many("k"),
        lambda: store.incr("k", 1.5),
        lambda: store.expire("k", 0),
        lambda: store.keys(None),
        lambda: store.scan(cursor="nonsense"),
        lambda: store.scan(limit=0),
    ]
    for call in calls:
        with pytest.raises(treadle.TreadleError):
            call()
    assert (store.get_many(store.keys()), store.ttl("k")) == ({"k": 1}, -1)


def test_async_twins(app):
    async def use(store):
        await store.aset("k", (1,), ttl=100)
        await store.aset_many({"a": 1, "b": 2})
        await asyncio.gather(*(store.aincr("a") for _ in range(20)))
        return (
            await store.aget("k"),
            await store.aget("x", 5),
            await store.aget_many(["a", "b"]),
            await store.akeys(),
        )

    assert asyncio.run(use(app.store)) == ((1,), 5, {"a": 21, "b": 2}, ["a", "b", "k"])


def test_the_protocol_can_copy_keys_with_their_ttls(app):
    app.store.set("brief", [1], ttl=100)
    app.store.set("lasting", 2)
    source, copy = app.client.engine.keyspaces["store"], treadle.App("memory://")
    keys = app.store.keys()
    lifetimes = [None if left < 0 else left for left in run(source.lifetimes(keys))]
    run(
        copy.client.engine.keyspaces["store"].write(
            list(zip(keys, run(source.read(keys)), lifetimes, strict=True))
        )
    )
    assert copy.store.get_many(keys) == {"brief": [1], "lasting": 2}
    assert (copy.store.ttl("brief") > 90, copy.store.ttl("lasting")) == (True, -1)


def test_a_keyspace_needs_only_the_methods_that_have_no_default(app):
    class Minimal(Keyspace): ...

    engine, minimal = app.client.engine, Minimal()
    for name in ("read", "write", "delete", "lifetimes", "expire", "swap", "incr", "scan"):
        setattr(minimal, name, getattr(engine.keyspaces["store"], name))
    engine.keyspaces["store"] = minimal
    store = Store(app.client)
    store.set("k", [1], ttl=100)
    store.set_many({str(number): number for number in range(2500)})
    assert (store.get("k"), store.get("missing"), store.ttl("k") > 90, store.size()) == (
        [1],
        None,
        True,
        2501,
    )
    assert [run(minimal.delete(["1", "missing", "2"])) for _ in range(2)] == [True, False]
    store.flush()
    assert app.store.size() == 0


def test_the_store_follows_bind(tmp_path):
    store = (app := treadle.App("memory://")).store
    app.bind(url := f"sqlite:///{tmp_path}/other.db")
    store.set("k", 1)
    assert treadle.App(url).store.get("k") == 1


def test_memory_frees_expired_keys_unasked():
    app = treadle.App("memory://")
    app.store.set("k", 1, ttl=5)
    advance(app, 10)
    eventually(lambda: not app.client.engine.keyspaces["store"]._keys)


def test_sqlite_writers_clear_away_expired_keys(tmp_path):
    app = treadle.App(f"sqlite:///{tmp_path}/t.db")
    app.store.set_many({str(number): "x" * (number % 600) for number in range(5000)}, ttl=100)
    advance(app, 101)

    def rows():
        app.store.set("k", time.time())
        app.close()  # two copies of SQLite in one process must not have a file open at once
        with closing(sqlite3.connect(tmp_path / "t.db")) as database:
            return [
                database.execute(f'SELECT count(*) FROM "treadle/{table}"').fetchone()[0]
                for table in ("entries", "large_values")
            ]

    eventually(lambda: rows() == [1, 0])


def test_keys_spread_over_shards_whatever_braces_they_hold(cluster_url, cluster_nodes, namespace):
    treadle.App(cluster_url, namespace=namespace).store.set_many({f"{{same}}{n}": n for n in range(100)})
    assert all(node.keys(f"*{namespace}*") for node in cluster_nodes)


def test_a_key_of_another_redis_type_is_refused(redis_url, namespace):
    store, client = treadle.App(redis_url, namespace=namespace).store, redis.Redis.from_url(redis_url)
    client.rpush(name := f"{{}}{namespace}/store/k", "x")
    for call in (store.get, store.incr, lambda key: store.compare_and_set(key, None, 1)):
        with pytest.raises(treadle.WrongType):
            call("k")
    assert client.lrange(name, 0, -1) == [b"x"]


def test_sqlite_work_does_not_grow_with_the_data_held(tmp_path):
    app = treadle.App(f"sqlite:///{tmp_path}/t.db")
    store, database, steps = app.store, app.client.engine.database, []
    queue, pipe, task = app.priority_queue("q"), app.pipe("p"), app.task_named("task")
    store.set_many(dict.fromkeys(names := list(map(str, range(20_000)))))
    queue.push_many(names)
    pipe.register_messages({"receiver": {"name": "", "id": id}, "action": {"type": ""}} for id in names)
    for channel in (database.durable, database.relaxed, database.reader):
        channel.use(lambda connection: connection.set_progress_handler(lambda: bool(steps.append(100)), 100))
    app.client.engine.keyspaces["store"]._sweep_at = 0
    store.set("k", 1), store.get("k"), store.incr("k"), store.add("k", 1), store.expire("k", 5)
    store.ttl("k"), store.delete("k"), store.get_many(["1", "2"]), store.scan("5*", limit=5)
    (
        queue.push("x"),
        queue.pop(),
        queue.pop(1, "asc"),
        queue.peek(),
        queue.feed(task, 1),
        app.priority_queues(),
    )
    (
        pipe.next(1, "collector"),
        pipe.merge(1, "done", ["processing"]),
        pipe.clear(1, "done"),
        pipe.process(task, 2),
    )
    assert sum(steps) < 15_000


def test_a_key_may_hold_any_character(app):
    keys = sorted(["a\n", "a\0b", "a\0c", "\t", "a\xa0b", "👩\u200d🔧", "a\U0010ffff!", "{x}/y", "*"])
    for key in keys:
        app.store.set(key, key)
    assert app.store.keys() == keys
    assert app.store.keys("a*") == [key for key in keys if key[0] == "a"]
    assert [app.store.get(key) for key in keys] == keys
    assert app.store.get_many(keys) == {key: key for key in keys}
    assert all(map(app.store.delete, keys))
    assert app.store.size() == 0


def test_a_set_in_memory_is_never_undone_by_a_count_that_began_before_it():
    store, over = treadle.App("memory://").store, threading.Event()

    def count():
        while not over.is_set():
            store.incr("n")

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(count)
            try:
                for floor in range(0, 3000 * 10**9, 10**9):
                    assert store.get("n", 0) >= floor - 10**9
                    store.set("n", floor)
                    os.sched_yield()
            finally:
                over.set()
    finally:
        sys.setswitchinterval(usual)
