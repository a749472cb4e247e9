"""No call to the store carries more than a piece, whatever the number or size of the values."""

import tracemalloc
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import pytest
import redis

import treadle
from benchmarks.harness import redis_server
from tests.support import advance, drain
from treadle.engines.bounds import page_by_page
from treadle.engines.ops import Sleep, run
from treadle.engines.primitives import Chunk, Increment, WriteId
from treadle.engines.records import MAX_BATCH_BYTES, MAX_LOG_BYTES
from treadle.moving import export_to

MIB = MAX_BATCH_BYTES
LARGE = [letter * MIB for letter in "abcdef"]
SMALL = [f"{number:05}" for number in range(25_000)]

in_a_file = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


class Watched(NamedTuple):
    result: object
    replies: list[int]
    levels: list[object]


def size_of(reply):
    if isinstance(reply, (bytes, str)):
        return len(reply)
    return sum(map(size_of, reply)) if isinstance(reply, (list, tuple)) else 0


def watch(op, level=lambda: None):
    """Runs an operation. Notes the size of each reply from the store, and `level()` before and after each call."""
    replies, levels = [], [level()]

    def watched():
        try:
            step = next(op)
            while True:
                try:
                    reply = yield step
                except Exception as error:
                    step = op.throw(error)
                    continue
                if not isinstance(step, Sleep):
                    replies.append(size_of(reply))
                    levels.append(level())
                step = op.send(reply)
        except StopIteration as end:
            return end.value

    return Watched(run(watched()), replies, levels)


def largest_change(watched):
    return max(abs(after - before) for before, after in zip(watched.levels, watched.levels[1:], strict=False))


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rows(app, table):
    query = f'SELECT count(*) FROM "{app.namespace}/{table}"'
    return app.client.engine.database.reader.read(query, ())


def messages(id, kinds):
    return [{"receiver": {"name": "", "id": id}, "action": {"type": kind}} for kind in kinds]


def claims_of(pipe, with_members=False):
    return page_by_page(partial(pipe._pipes.claims, pipe.settings.ref, with_members=with_members))


def fill(pipe, id, state, members):
    for start in range(0, len(members), 1000):
        piece = [member.encode() for member in members[start : start + 1000]]
        run(pipe._pipes.add(pipe.settings.ref, {pipe.key(id, state): piece}))


def test_get_many_reads_large_values_a_piece_at_a_time(app):
    values = {f"k{number}": value for number, value in enumerate([*SMALL[:1500], *LARGE, *SMALL[:9]])}
    app.store.set_many(values)
    watched = watch(app.store._get_many(["missing", *values, "absent"]))
    assert watched.result == values
    assert max(watched.replies, default=0) < 2 * MIB


@pytest.mark.parametrize("url", ["sqlite", "redis", "postgres"], indirect=True)
@pytest.mark.parametrize("remove", ["flush", "replace"])
def test_large_values_are_freed_a_piece_at_a_time(app, remove):
    store, keys = app.store, SMALL[:20]
    store.set_many(dict.fromkeys(keys, LARGE[0]))
    op = store._flush() if remove == "flush" else store._set_many(dict.fromkeys(keys, ""))
    watched = watch(op, lambda: sum(map(bool, store.get_many(keys).values())))
    assert watched.levels[-1] == 0 and largest_change(watched) <= 16


@in_a_file
def test_sqlite_compiles_the_stores_statements_only_once(app):
    store, database, compiled = app.store, app.client.engine.database, []
    for channel in (database.durable, database.reader):
        # SQLite asks the authorizer only while it compiles a statement.
        channel.use(lambda connection: connection.set_authorizer(lambda *asked: compiled.append(asked) or 0))
    for _ in range(3):
        compiled.clear()
        store.set_many({"a": 1, "b": 2}), store.get_many(["a", "b"]), store.flush()
    assert compiled == []


@in_a_file
def test_a_write_sweeps_one_piece_of_expired_values(app):
    app.store.set_many(dict(zip("abcdef", LARGE, strict=True)), ttl=100)
    advance(app, 101)
    app.client.engine.keyspaces["store"]._sweep_at = 0
    for left in reversed(range(6)):
        app.store.set("k", 1)
        assert rows(app, "large_values") == left


@in_a_file
def test_writing_many_large_values_holds_no_copy_of_them_all(app, monkeypatch):
    monkeypatch.setattr("treadle.structures.store._MAX_HELD_BYTES", MIB)
    monkeypatch.setattr("treadle.structures.priority_queue._MAX_HELD_CHARACTERS", MIB)
    values, queue = {str(number): str(number) + LARGE[0] for number in range(12)}, app.priority_queue("q")
    with pytest.raises(treadle.UnstorableValue):
        app.store.set_many({**values, "last": object()})
    with pytest.raises(treadle.UnstorableValue):
        queue.push_many([*values.values(), ""])
    assert (app.store.size(), queue.count()) == (0, 0)
    assert peak_memory(lambda: app.store.set_many(values)) < 6 * MIB
    assert peak_memory(lambda: queue.push_many(values.values())) < 6 * MIB
    assert app.store.get_many(values) == values and queue.peek(20, "asc") == sorted(values.values())


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_large_items_behind_small_ones_are_read_a_piece_at_a_time(app, order):
    queue, items = app.priority_queue("q"), [*SMALL[:1200], *LARGE, "z"]
    pairs = [(item, rank if order == "asc" else -rank) for rank, item in enumerate(items)]
    queue.push_many(pairs)
    for op, expected in [
        (queue._items(10**6, order), pairs),
        (queue._peek(1203, order, offset=2), items[2:1205]),
        (queue._pop(1202, order), items[:1202]),
        (queue._pop(10**6, order), items[1202:]),
    ]:
        watched = watch(op)
        assert watched.result == expected
        assert max(watched.replies) < 2 * MIB
    assert app.priority_queues() == []


def test_large_items_of_another_program_are_read_a_piece_at_a_time(redis_url, namespace):
    redis.Redis.from_url(redis_url).zadd(f"{{}}{namespace}|q", dict.fromkeys(LARGE, 1))
    watched = watch(treadle.App(redis_url, namespace=namespace).priority_queue("q")._pop(10, "asc"))
    assert watched.result == LARGE and max(watched.replies) == MIB


def test_many_small_items_are_popped_a_piece_at_a_time(app):
    queue = app.priority_queue("q")
    queue.push_many(SMALL[:3500])
    assert queue.peek(10**6) == SMALL[3499::-1]
    watched = watch(queue._pop(10**6, "asc"), queue.count)
    assert (watched.result, largest_change(watched)) == (SMALL[:3500], 1000)


def test_a_pop_that_fails_part_of_the_way_gives_what_it_has_taken(app):
    queue = app.priority_queue("q")
    queue.push_many(SMALL[:2500])
    queue.pop(2)  # so that no step is spent on loading a script
    op = queue._pop(5000, "asc")
    op.send(next(op).run())
    with pytest.raises(StopIteration) as end:
        op.throw(treadle.StoreError("The store refused the call."))
    assert end.value.value + queue.pop(5000, "asc") == SMALL[:2498]


def test_feed_reads_large_items_a_piece_at_a_time(app):
    queue = app.priority_queue("q")
    queue.push_many(LARGE)
    watched = watch(queue._feed(app.task_named("task"), order="asc"))
    assert [job.info().args[0] for job in watched.result] == LARGE
    assert max(watched.replies) < 3 * MIB  # SQLite keeps a staged item in hex


@pytest.mark.parametrize("url", ["memory", "redis"], indirect=True)
def test_many_queues_ids_and_claims_are_all_listed(app):
    names, pipe, task = SMALL[:1100], app.pipe("p"), app.task_named("task")
    for name in names:
        app.priority_queue(name).push("x")
    pipe.register_messages(message for id in names for message in messages(id, "a"))
    assert app.priority_queues() == pipe.ids() == names
    assert len(pipe.process(task)) == 1100
    assert sorted(claim.id for claim in chain(*run(claims_of(pipe)))) == names
    pipe.drop()
    assert (pipe.ids(), run(claims_of(pipe))) == ([], [[]])


def test_members_are_read_a_piece_at_a_time(app):
    pipe, large = app.pipe("p"), [f"{number:02}{LARGE[0]}" for number in range(14)]
    fill(pipe, 1, "collector", large)
    fill(pipe, 2, "collector", ["", *SMALL])
    watched = watch(pipe._members(1))
    assert watched.result == large
    assert len([size for size in watched.replies if size > MIB]) > 2  # Redis gives a few members at the least
    watched = watch(pipe._members(2))
    assert watched.result == ["", *SMALL] and len(watched.replies) >= 3


@pytest.mark.parametrize(
    "members", [SMALL[:10_001], [letter * 6 * MIB for letter in "abc"]], ids=["many", "large"]
)
def test_a_change_too_large_to_be_atomic_is_made_in_pieces(app, members):
    pipe = app.pipe("p")
    fill(pipe, 1, "collector", members)
    for op, id, state, expected in [
        (pipe._register_messages(messages(2, members)), 2, "collector", len(members)),
        (pipe._merge(1, "done", ["collector"]), 1, "done", members),
        (pipe._next(1, "collector"), 1, "processing", members),
    ]:
        watched = watch(op, lambda id=id, state=state: pipe.counts(id)[state])
        assert (watched.result, watched.levels[-1]) == (expected, len(members))
        assert largest_change(watched) <= min(1000, len(members) // 3)
    assert pipe.counts(1)["collector"] == 0

    pipe.add(1, "failed", "~")
    assert pipe.merge(1, "done", ["failed"]) == [*members, "~"]  # Only what is copied counts.


def test_a_large_registration_is_checked_before_any_of_it_is_written(app):
    pipe = app.pipe("p")
    with pytest.raises(treadle.InvalidMessage, match="index 12000"):
        pipe.register_messages([*messages(1, SMALL[:12_000]), {}])
    assert pipe.ids() == []


def test_two_large_moves_at_once_share_the_members(app):
    pipe, others = app.pipe("p"), []
    fill(pipe, 1, "collector", SMALL[:12_000])

    def move_the_rest():
        if pipe.counts(1)["processing"] == 1000:
            others.extend(pipe.next(1, "collector"))

    mine = watch(pipe._next(1, "collector"), move_the_rest).result
    assert len(mine) == 1000 and sorted(mine + others) == pipe.members(1, "processing") == SMALL[:12_000]


def test_a_large_move_ends_however_fast_members_arrive(app):
    pipe, arriving = app.pipe("p"), (f"new {number}" for number in range(50_000))
    fill(pipe, 1, "collector", SMALL[:10_001])
    watched = watch(pipe._next(1, "collector"), lambda: fill(pipe, 1, "collector", [*islice(arriving, 1000)]))
    assert watched.result == pipe.members(1, "processing") and next(arriving, None)


def test_a_large_move_that_fails_part_of_the_way_gives_what_it_has_moved(app):
    pipe = app.pipe("p")
    fill(pipe, 1, "collector", SMALL[:12_000])
    fill(pipe, 2, "collector", SMALL[:10_001])
    pipe.next(2, "collector")  # so that no step is spent on loading a script
    op = pipe._next(1, "collector")
    step = next(op)
    while not pipe.counts(1)["processing"]:
        step = op.send(step.run())
    with pytest.raises(StopIteration) as end:
        op.throw(treadle.StoreError("The store refused the call."))
    assert sorted(end.value.value + pipe.next(1, "collector")) == SMALL[:12_000]


@pytest.mark.parametrize(
    "members", [SMALL[:10_000], [letter * 8 * MIB for letter in "ab"]], ids=["many", "large"]
)
def test_a_change_at_the_limit_is_atomic(app, members):
    pipe = app.pipe("p")
    fill(pipe, 1, "collector", members)
    for op, state, expected in [
        (pipe._merge(1, "done", ["collector"]), "done", members),
        (pipe._next(1, "collector"), "processing", members),
        (pipe._clear(1, "done"), "done", True),
    ]:
        watched = watch(op, lambda state=state: pipe.counts(1)[state])
        assert (watched.result, largest_change(watched)) == (expected, len(members))


@in_a_file
def test_sqlite_clears_a_large_state_a_piece_at_a_time(app):
    pipe = app.pipe("p")
    fill(pipe, 1, "done", SMALL)
    fill(pipe, 2, "done", [letter * 6 * MIB for letter in "abcde"])
    for id, most in [(1, 10_000), (2, 2)]:
        watched = watch(pipe._clear(id, "done"), lambda id=id: pipe.counts(id)["done"])
        assert watched.result is True and watched.levels[-1] == 0 and largest_change(watched) <= most


def test_a_pipe_of_large_members_is_processed_and_dropped_a_piece_at_a_time(app):
    pipe, ids = app.pipe("p"), SMALL[:6]
    for id in ids:
        pipe.add(id, "collector", id + LARGE[0] * 4)
    watched = watch(pipe._process(app.task(name="count")(lambda id, members: len(members[0]))))
    assert max(watched.replies) < 9 * MIB
    assert max(watch(claims_of(pipe)).replies) < 1000
    pages = run(claims_of(pipe, with_members=True))
    assert {claim.id: claim.members[0][:5].decode() for claim in chain(*pages)} == {id: id for id in ids}
    drain(app)
    assert [job.result(0) for job in watched.result] == [4 * MIB + 5] * 6
    watched = watch(pipe._drop(), lambda: pipe.counts()["done"])
    assert watched.levels[0] == 6 and watched.levels[-1] == 0 and largest_change(watched) < 4


@in_a_file
def test_sqlite_removes_long_logs_a_piece_at_a_time(app):
    logs, names = app.client.engine.logs, SMALL[:24]
    run(logs.append(WriteId("sender", 1), [Chunk(name, "x" * MAX_LOG_BYTES, 10**8) for name in names]))
    watched = watch(logs.delete(names[:12]), lambda: rows(app, "journals"))
    assert (largest_change(watched), watched.levels[-1]) == (4, 12)
    advance(app, 101)
    run(logs.delete([]))
    assert rows(app, "journals") == 8


def test_statistics_of_many_tasks_are_read_a_piece_at_a_time(app):
    counters, names = app.client.engine.counters, SMALL[:2500]
    run(counters.add(WriteId("sender", 1), [Increment("totals", name, [1, 2], 10**9) for name in names]))
    watched = watch(counters.read("totals"))
    assert watched.result[1] == {name: [1, 2] for name in names}
    assert max(watched.replies) < sum(watched.replies) / 2


def test_a_full_redis_can_be_read_exported_and_emptied(tmp_path):
    with redis_server() as url, redis.Redis.from_url(url) as admin:
        app = treadle.App(url)
        queue, pipe = app.priority_queue("q"), app.pipe("p")
        app.store.set_many({"a": LARGE[0], "b": 2, "c": 3})
        queue.push_many(["a", "b", LARGE[2]])
        for id, members in [(1, "ab"), (2, SMALL[:10_001]), (3, "ab")]:
            fill(pipe, id, "collector", members)
        app.close()
        admin.script_flush()
        admin.config_set("maxmemory", 1)

        app = treadle.App(url)
        store, queue, pipe = app.store, app.priority_queue("q"), app.pipe("p")
        with pytest.raises(treadle.StoreFull):
            store.set("d", 4)
        assert export_to(app, tmp_path / "all") == {
            "keys": 3,
            "priority queue items": 3,
            "pipes": 1,
            "pipe members": 10_005,
        }
        assert (store.get_many(["b", "c"]), store.keys(), store.size()) == (
            {"b": 2, "c": 3},
            list("abc"),
            3,
        )
        assert store.expire("b", 100) and store.delete("b")
        assert queue.peek(5) == queue.pop(5) == [LARGE[2], "b", "a"]
        assert pipe.members(1) == pipe.next(1, "collector") == ["a", "b"]
        assert pipe.next(2, "collector") == SMALL[:10_001]
        assert pipe.clear(3, "collector") and pipe.ids() == ["1", "2"]
        store.flush(), pipe.drop()
        assert admin.keys() == [b"{treadle}:meta"]  # It holds the number of the format.
