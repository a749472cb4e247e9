"""The contract of logs, counters, maps and locks, which every engine must keep."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import treadle
from tests.support import advance, eventually
from treadle.engines.ops import run
from treadle.engines.primitives import EVENTS, WORKERS, Chunk, Increment, Put, WriteId
from treadle.engines.records import (
    MAX_ALL_LOGS_BYTES,
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    MAX_EVENT_LOG_BYTES,
    MAX_LOG_BYTES,
    MICRO,
)

HOUR = 3600 * MICRO
numbers = count(1)


@pytest.fixture
def engine(app):
    return app.client.engine


def append(engine, log, *texts, keep=HOUR, sender="sender"):
    run(engine.logs.append(WriteId(sender, next(numbers)), [Chunk(log, text, keep) for text in texts]))


def page(engine, **after):
    return run(engine.logs.read(after))[1]


def texts(engine, log, after=0):
    """Read a log to its end."""
    found = []
    while chunks := page(engine, **{log: after}):
        found += [chunk.text for chunk in chunks]
        after = chunks[-1].position
    return found


def add(engine, *increments):
    run(engine.counters.add(WriteId("sender", next(numbers)), increments))


def entries(engine, name, key=None):
    return {each.key: (each.value, each.fields) for each in run(engine.maps.read(name, key))[1]}


def test_logs_are_read_in_order_from_any_position(engine):
    append(engine, "a", "one\n", 'twö "2"')
    append(engine, "b", "other")
    append(engine, "a", "3")
    first, _, last = page(engine, a=0)
    assert texts(engine, "a") == ["one\n", 'twö "2"', "3"]
    assert texts(engine, "a", first.position) == ['twö "2"', "3"]
    assert [(each.log, each.text) for each in page(engine, a=last.position, b=0, c=0)] == [("b", "other")]
    assert page(engine) == []


def test_a_page_ends_at_the_bound_on_chunks_or_on_bytes(engine):
    append(engine, "small", *map(str, range(MAX_BATCH_JOBS + 5)))
    assert len(page(engine, small=0)) == MAX_BATCH_JOBS
    assert texts(engine, "small") == list(map(str, range(MAX_BATCH_JOBS + 5)))
    for log in "abcdef":
        append(engine, log, "é" * (MAX_LOG_BYTES // 2))
    assert len(page(engine, **dict.fromkeys("abcdef", 0))) == MAX_BATCH_BYTES // MAX_LOG_BYTES


def test_the_cap_drops_the_oldest_chunks_and_positions_stay_valid(engine):
    quarters = [str(n) * (MAX_LOG_BYTES // 4) for n in range(6)]
    append(engine, "log", *quarters[:4])
    before = page(engine, log=0)
    append(engine, "log", *quarters[4:])
    assert texts(engine, "log") == texts(engine, "log", before[0].position) == quarters[2:]
    assert texts(engine, "log", before[3].position) == quarters[4:]


def test_a_log_lasts_for_its_longest_keep_or_until_it_is_deleted(app, engine):
    append(engine, "long", "a", keep=3 * HOUR)
    for log in ("long", "short"):
        append(engine, log, "b")
    advance(app, 7200)
    assert (texts(engine, "long"), texts(engine, "short")) == (["a", "b"], [])
    run(engine.logs.delete(["long", "missing"]))
    append(engine, "long", "new")
    assert texts(engine, "long") == ["new"]


def test_past_the_shared_bound_the_logs_that_expire_first_go_and_permanent_ones_stay(app, engine):
    full, fitting = "x" * MAX_LOG_BYTES, MAX_ALL_LOGS_BYTES // MAX_LOG_BYTES
    for log in ("permanent", "deleted"):
        append(engine, log, full, full, keep=None)
    run(engine.logs.delete(["deleted"]))
    append(engine, "0", full, full, keep=9 * HOUR)  # What the cap drops no longer counts.
    for n in range(1, fitting + 3):
        append(engine, str(n), full, keep=HOUR + n * MICRO)
    assert [n for n in range(fitting + 3) if not page(engine, **{str(n): 0})] == [1, 2, 3]
    advance(app, 10**8)
    run(engine.logs.delete(list(map(str, range(fitting + 3)))))
    assert (texts(engine, "permanent"), texts(engine, "deleted")) == ([full, full], [])


def test_a_reader_that_follows_concurrent_writers_skips_nothing(engine):
    def write(sender):
        for n in range(50):
            append(engine, "log", f"{sender} {n}", sender=sender)

    def follow():
        seen.extend(page(engine, log=seen[-1].position if seen else 0))
        return len(seen) >= 150

    seen = []
    with ThreadPoolExecutor() as pool:
        written = pool.map(write, "abc")
        eventually(follow)
        list(written)
    for sender in "abc":
        assert [each.text for each in seen if each.text[0] == sender] == [f"{sender} {n}" for n in range(50)]


def test_events_are_kept_only_while_somebody_listens(app, engine):
    append(engine, EVENTS, "unheard")
    assert run(engine.logs.listen("a", HOUR)) == run(engine.logs.listen("b", HOUR)) == (0, False)
    append(engine, EVENTS, "é", "abc")
    assert [(each.position, each.text) for each in page(engine, events=0)] == [(2, "é"), (5, "abc")]
    assert run(engine.logs.listen("a", 0)) == (5, True)
    assert texts(engine, EVENTS, 2) == ["abc"]
    advance(app, 7200)
    append(engine, EVENTS, "unheard")
    assert "unheard" not in texts(engine, EVENTS)
    assert run(engine.logs.listen("b", 0)) == (0, False)
    assert texts(engine, EVENTS) == []


def test_the_log_of_events_has_a_cap_of_its_own(engine):
    run(engine.logs.listen("a", HOUR))
    for _ in range(MAX_EVENT_LOG_BYTES // MAX_BATCH_BYTES + 3):
        append(engine, EVENTS, "x" * MAX_BATCH_BYTES)
    assert [each.position for each in page(engine, events=0)] == [3 * MAX_BATCH_BYTES]


def test_counters_add_up_and_idle_rows_go(app, engine):
    add(engine, Increment("t", "a", [1, 0.5], HOUR), Increment("t", "b", [1], HOUR))
    add(engine, Increment("t", "a", [2, -1], 3 * HOUR), Increment("u", "a", [7], HOUR))
    before, rows = run(engine.counters.read("t"))
    assert rows == {"a": [3, -0.5], "b": [1]}
    advance(app, 7200)
    add(engine)
    after, rows = run(engine.counters.read("t"))
    assert (rows, run(engine.counters.read("u"))[1]) == ({"a": [3, -0.5]}, {})
    assert after - before >= 2 * HOUR


def test_a_write_that_redis_receives_twice_is_applied_once(redis_url, namespace):
    app = treadle.App(redis_url, namespace=namespace)
    engine = app.client.engine
    for _ in range(2):
        run(engine.logs.append(WriteId("logs", 1), [Chunk("log", "once", HOUR)]))
        run(engine.counters.add(WriteId("counters", 1), [Increment("t", "a", [1], HOUR)]))
    assert (texts(engine, "log"), run(engine.counters.read("t"))[1]) == (["once"], {"a": [1]})
    app.close()


@pytest.mark.parametrize("name", [WORKERS, "limits"])
def test_an_entry_has_a_value_and_fields_that_are_written_separately(engine, name):
    for change in ({"early": 1}, Put("1", None), {"a": 1, "b": 2**52}, {}):
        run(engine.maps.write(name, "key", change))
    run(engine.maps.write(name, "key", Put("twö", None)))
    run(engine.maps.write(name, "key", {"a": 0}))
    assert entries(engine, name) == {"key": ("twö", {"a": 0, "b": 2**52})}
    run(engine.maps.write(name, "key", None))
    assert entries(engine, name) == {}
    run(engine.maps.write(name, "key", Put("", None)))
    assert entries(engine, name) == {"key": ("", {})}


def test_maps_are_separate_and_can_be_read_by_key(engine):
    for name in (WORKERS, "a", "ab"):
        for key in ("b", "bé"):
            run(engine.maps.write(name, key, Put(name, None)))
    for name in (WORKERS, "a", "ab"):
        assert entries(engine, name) == {"b": (name, {}), "bé": (name, {})}
        assert (entries(engine, name, "b"), entries(engine, name, "c")) == ({"b": (name, {})}, {})


def test_an_entry_expires_by_its_last_put(app, engine):
    for key, keep in (("lasting", None), ("brief", None), ("brief", HOUR), ("renewed", HOUR)):
        run(engine.maps.write("map", key, Put("", keep)))
    advance(app, 2400)
    run(engine.maps.write("map", "renewed", Put("", HOUR)))
    run(engine.maps.write("map", "brief", {"a": 1}))
    advance(app, 2400)
    now, found = run(engine.maps.read("map"))
    assert {each.key: (now - each.written) // (2400 * MICRO) for each in found} == {
        "lasting": 2,
        "renewed": 1,
    }
    assert entries(engine, "map", "brief") == {}


def test_a_lock_is_held_for_as_long_as_its_holder_has_a_lease(app, engine):
    with app.worker(lease=60) as second:
        with app.worker(lease=60) as first:
            assert run(engine.locks.acquire("lock", first.id))[0] == first.id
            holder, lease_left = run(engine.locks.acquire("lock", second.id))
            assert holder == first.id and 0 < lease_left <= 60 * MICRO
            assert run(engine.locks.acquire("other", second.id))[0] == second.id
        assert run(engine.locks.acquire("lock", second.id))[0] == second.id
