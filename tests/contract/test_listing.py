"""Many jobs from outside: listing, counting, and changing all that match."""

import itertools
import random

import pytest
from msgspec import structs

from tests.support import drain
from treadle.client.client import make_query
from treadle.client.reads import read_jobs
from treadle.engines.ops import run
from treadle.engines.records import SUMMARY_BYTES


@pytest.fixture
def mixed(app, echo, broken):
    """Jobs of every task, queue, priority and lasting state, oldest first."""
    rng = random.Random(2)

    def batch(count, **options):
        return echo.enqueue_many(
            rng.choice([echo, broken])
            .using(queue=rng.choice("ab"), priority=rng.choice([0, 0, 1, -1, 2**53, -(2**53)]), **options)
            .prepare(n)
            for n in range(count)
        )

    jobs = batch(30)
    drain(app)
    jobs += batch(15, delay=600) + batch(30)
    for job in jobs[::7]:
        job.cancel()
    return [job.info() for job in jobs]


def ids(infos):
    return [info.id for info in infos]


def in_order(infos, sort, order):
    descending = infos[::-1] if sort == "created" else sorted(infos, key=lambda info: -info.priority)
    return descending if order == "desc" else descending[::-1]


ORDERS = list(itertools.product(["created", "priority"], ["desc", "asc"]))


def test_jobs_are_listed_newest_first(app, call, mixed):
    page = call(app.jobs)
    assert (page.items, page.total) == (mixed[::-1], 75)


def test_filters_and_sorts_combine(app, mixed):
    states = [None, "failed", "waiting", ["pending", "scheduled", "pending"]]
    for state, task, queue in itertools.product(states, [None, "echo", "ech"], [None, "a"]):
        matching = [
            info
            for info in mixed
            if info.state in (state or [info.state])
            and task in (None, info.task)
            and queue in (None, info.queue)
        ]
        for sort, order in ORDERS:
            page = app.jobs(state=state, task=task, queue=queue, sort=sort, order=order)
            assert (ids(page), page.total) == (ids(in_order(matching, sort, order)), len(matching))


def test_pages_meet_with_no_gap_or_overlap(app, mixed):
    for sort, order in ORDERS:
        pages = [app.jobs(limit=7, offset=offset, sort=sort, order=order) for offset in range(0, 90, 7)]
        assert [job.id for page in pages for job in page] == ids(in_order(mixed, sort, order))
        assert {page.total for page in pages} == {75}
    for paging in ({"limit": 0}, {"offset": 2**53}):
        page = app.jobs(**paging)
        assert (page.items, page.total) == ([], 75)


def test_deep_pages_are_exact(app):
    rng = random.Random(3)
    ways = [app.task_named(name).using(priority=priority) for name in "abc" for priority in (0, 5, -5)]
    chosen = [way for _ in range(2100) for way in [rng.randrange(9)] * 10]
    ways[0].enqueue_many(ways[way].prepare(n) for n, way in enumerate(chosen))
    descending = {
        "created": list(range(21_000))[::-1],
        "priority": sorted(range(21_000), key=lambda n: -(0, 5, -5)[chosen[n] % 3]),
    }
    for (sort, order), offset in itertools.product(ORDERS, [1, 6995, 19_990, 20_995]):
        expected = descending[sort][:: 1 if order == "desc" else -1][offset : offset + 12]
        assert [
            info.args[0] for info in app.jobs(limit=12, offset=offset, sort=sort, order=order)
        ] == expected
    assert [info.args[0] for info in app.jobs(limit=2100, offset=5)] == descending["created"][5:2105]


def test_counts_cover_every_state(app, call, mixed):
    states = ["scheduled", "waiting", "pending", "processing", "completed", "failed", "cancelled"]
    expected = {
        queue: {state: sum(info.queue == queue and info.state == state for info in mixed) for state in states}
        for queue in "abc"
    }
    assert {queue: call(app.queue(queue).counts) for queue in "abc"} == expected
    assert [(info.name, info.counts) for info in call(app.queues)] == list(expected.items())[:2]


def test_purge_removes_one_queues_unstarted_jobs(app, call, mixed):
    kept = [info for info in mixed if info.queue != "a" or info.state.finished]
    assert call(app.queue("a").purge) == len(mixed) - len(kept)
    assert ids(app.jobs(order="asc")) == ids(kept)
    assert call(app.queue("a").purge, "failed") == sum(i.queue == "a" and i.state == "failed" for i in kept)


def test_cancel_and_delete_in_bulk(app, call, echo, broken):
    echo.map(range(2300))
    broken.enqueue()
    assert call(app.cancel_jobs, "pending", task="echo") == 2300
    assert call(app.cancel_jobs, "cancelled") == 0
    assert call(app.delete_jobs, "cancelled") == 2300
    assert [info.task for info in app.jobs()] == ["broken"]


@pytest.mark.parametrize("host", ["h", "h" * 255])
def test_a_listing_without_arguments_reads_only_the_front_of_each_result(app, echo, host, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    jobs = echo.map([None, "small", "x" * 1500, bytes(100_000)])
    drain(app)
    expected = [structs.replace(job.info(), args=(), result=None) for job in jobs]
    query = make_query(None, None, None, order="asc")
    assert run(app.client.page(query, 0, 10, with_args=False)).items == expected
    assert jobs[-1].workflow() == expected[-1:]
    assert jobs[-1].workflow(with_results=True)[0].result == bytes(100_000)
    assert len(run(read_jobs(app.client.engine, [jobs[-1].key]))[0].result) == SUMMARY_BYTES
