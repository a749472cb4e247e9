"""Priority queues, on every engine."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.support import drain
from treadle.engines.ops import run


@pytest.fixture
def queue(app):
    return app.priority_queue("books")


def test_order_duplicates_and_counts(queue):
    assert [queue.push("b"), queue.push("a"), queue.push("c"), queue.push("b", 999)] == [
        True,
        True,
        True,
        False,
    ]
    assert queue.push_many([("top", 2**53), ("next", 2**53 - 1), "low", ("top", 0)], priority=-(2**53)) == 3
    assert queue.peek(10) == ["top", "next", "c", "b", "a", "low"]
    assert queue.items(2) == [("top", 2**53), ("next", 2**53 - 1)]
    assert repr(queue.items(2, "asc")) == repr([("low", -(2**53)), ("a", 100)])
    assert queue.peek(2, offset=2) == ["c", "b"]
    assert [queue.count(), queue.count(100, 100), queue.count(max_priority=100), queue.count(100.5)] == [
        6,
        3,
        4,
        2,
    ]
    assert queue.count(2**53) == 1
    assert [queue.pop(), queue.pop(2, "asc"), queue.pop(0), queue.peek(0)] == [["top"], ["low", "a"], [], []]
    assert [queue.pop(2**53), queue.pop()] == [["next", "c", "b"], []]


def test_it_agrees_with_a_sorted_list(queue):
    rng, model = random.Random(4), {}
    for _ in range(100):
        pairs = [
            ("".join(rng.choices("aé\0😀\uffff{", k=2)), rng.randrange(-2, 3))
            for _ in range(rng.randrange(6))
        ]
        before = len(model)
        for item, priority in pairs:
            model.setdefault(item, priority)
        assert queue.push_many(pairs) == len(model) - before
        order, count = rng.choice(["asc", "desc"]), rng.randrange(4)
        expected = sorted(model, key=lambda item: (model[item], item.encode()), reverse=order == "desc")[
            :count
        ]
        assert queue.peek(count, order) == queue.pop(count, order) == expected
        model = {item: priority for item, priority in model.items() if item not in expected}


def test_a_queue_is_listed_while_it_has_items(app, queue):
    queue.push_many({"a": 1})
    app.priority_queue("{odd} *").push("x")
    queue.count(5, 6), queue.peek(0)
    assert app.priority_queues() == ["books", "{odd} *"]
    queue.pop()
    assert app.priority_queues() == ["{odd} *"]


def test_namespaces_are_apart(queue, url):
    queue.push("mine")
    assert treadle.App(url, namespace="elsewhere").priority_queue("books").pop() == []


def test_consumers_never_share_an_item(queue):
    items = [str(number) for number in range(2500)]
    assert queue.push_many(iter(items)) == 2500
    with ThreadPoolExecutor(4) as pool:
        taken = [item for piece in pool.map(queue.pop, [100] * 30) for item in piece]
    assert sorted(taken) == sorted(items)


def test_blocking_pop(queue):
    started = time.monotonic()
    assert queue.pop(timeout=0.05) == []
    assert time.monotonic() - started >= 0.05

    async def wait_and_push():
        abandoned = asyncio.create_task(queue.apop(block=True))
        waiting = asyncio.create_task(queue.apop(5, timeout=30))
        assert not (await asyncio.wait([waiting, abandoned], timeout=0.1))[0]
        abandoned.cancel()
        await queue.apush_many(["a", "b"])
        return await waiting

    assert asyncio.run(wait_and_push()) == ["b", "a"]


def test_bad_input_changes_nothing(app, queue):
    queue.push("kept")
    calls = [
        *(lambda p=p: queue.push("x", p) for p in (2**53 + 1, 1.5, "1", True, None, float("nan"))),
        *(lambda item=item: queue.push(item) for item in ("", 1, b"x", None, "\ud800")),
        *(lambda items=items: queue.push_many(items) for items in ("ab", ["a", ""], [("a", 1, 2)], 5)),
        *(lambda name=name: app.priority_queue(name) for name in ("", "rpq|names", "{treadle}:timers")),
        lambda: queue.pop(1, "DESC"),
        lambda: queue.pop(-1),
        lambda: queue.pop(timeout=-1),
        lambda: queue.count("1"),
        lambda: queue.count(float("nan")),
        lambda: queue.feed(print),
        lambda: queue.feed(app.task_named("task").using(id="one")),
        lambda: queue.feed(treadle.App("memory://").task_named("task")),
    ]
    for call in calls:
        with pytest.raises(treadle.TreadleError):
            call()
    assert queue.peek(10) == ["kept"]


def test_feed_makes_jobs_in_order(app, queue):
    seen = []
    task = app.task(name="read")(lambda item: seen.append(item))
    queue.push_many({"a": 1, "b": 3, "c": 2, "d": 2, "e": 0})
    assert [job.info().priority for job in queue.feed(task, 2)] == [3, 2]
    assert [job.info().priority for job in queue.feed(task.using(priority=-7), 1)] == [-7]
    assert [job.info().priority for job in asyncio.run(queue.afeed(task, order="asc"))] == [0, -1]
    drain(app, concurrency=1)
    assert (seen, queue.count(), queue.feed(task), app.priority_queues()) == (list("bdeac"), 0, [], [])


def test_items_that_the_task_refuses_stay_queued(app, queue):
    @app.task
    def number(item: int): ...

    queue.push("x")
    with pytest.raises(treadle.InvalidArguments):
        queue.feed(number)
    assert queue.peek() == ["x"]


def test_the_protocol_keeps_other_clients_priorities(app, queue):
    items = [(b"\xff", float("inf")), (b"b", 0.1 + 0.2), (b"a", float("-inf"))]
    run(app.client.engine.priority_queues.push("books", items))
    assert run(app.client.engine.priority_queues.peek("books", 0, 5, True)) == items
    jobs = [job.info() for job in queue.feed(app.task_named("task"))]
    assert [(job.args[0], job.priority) for job in jobs] == [("\udcff", 2**53), ("b", 0), ("a", -(2**53))]
