"""Batch tasks."""

import asyncio
import time
from dataclasses import dataclass

import pytest

import treadle
from tests.contract.test_limits import Overlap
from tests.support import advance, drain, eventually


@dataclass
class Row:
    n: int


def test_a_batch_runs_when_it_is_full_or_old(app, ran):
    @app.batch_task(size=3, every=60)
    def save(rows: list[Row]) -> None:
        ran.append((rows, treadle.current_job().item_ids))

    with pytest.raises(treadle.InvalidArguments):
        save.enqueue("no row")
    with app.worker():
        jobs = [save.enqueue(Row(n)) for n in range(4)]
        jobs[2].result(10)
        assert jobs[3].info().state == "pending"
        advance(app, 61)
        jobs[3].result(10)
    assert ran == [([Row(0), Row(1), Row(2)], [job.id for job in jobs[:3]]), ([Row(3)], [jobs[3].id])]


def test_items_that_can_expire_still_fill_a_batch(app, ran):
    save = app.batch_task(name="save", size=100)(lambda numbers: ran.append(len(numbers)))
    save.using(expires=3600).map(range(300))
    drain(app, concurrency=1)
    assert ran == [100, 100, 100]


@pytest.mark.parametrize("slots", [1, 16])
def test_one_bad_item_fails_alone(app, ran, slots):
    failed = []
    app.on_failure(lambda job, error: failed.append(job.args))

    @app.batch_task(size=50, retries=0)
    async def save(numbers):
        await asyncio.sleep(0.01)
        assert 37 not in numbers
        ran.extend(numbers)

    save.map(range(100))
    drain(app, concurrency=slots)
    assert sorted(ran) == [n for n in range(100) if n != 37]
    assert failed == [(37,)]
    assert {job.attempts for job in app.jobs()} == {1}
    assert app.queue().counts()["completed"] == 99


@pytest.mark.parametrize("lanes", [[None], ["a", "b", None]])
def test_the_halves_of_a_batch_keep_to_a_running_limit(app, ran, lanes):
    overlap = Overlap()

    @app.batch_task(size=8, retries=0, limit=treadle.Limit(running=1))
    def save(numbers):
        overlap.visit()
        assert 5 not in numbers
        ran.extend(numbers)

    save.enqueue_many(save.using(lane=lanes[n % len(lanes)]).prepare(n) for n in range(20))
    drain(app)
    assert (overlap.most[""], sorted(ran)) == (1, [n for n in range(20) if n != 5])
    assert [job.args for job in app.jobs(state="failed")] == [(5,)]


@pytest.mark.parametrize("stall", [0, 0.3])
def test_each_half_of_a_batch_counts_against_a_rate(app, ran, stall):
    @app.batch_task(size=4, every=0, retries=0, limit=treadle.Limit(rate="1/h"))
    def save(numbers):
        ran.append(numbers)
        assert 3 not in numbers

    stalls = [stall]

    @app.middleware
    def stall_the_first_half(job):
        # A call that would begin too late for its rate goes back, and must be formed the same way again.
        if ran and stalls:
            time.sleep(stalls.pop())
        yield

    save.map(range(4))
    with app.worker():
        for calls in range(1, 5):
            eventually(lambda calls=calls: len(ran) >= calls and not app.queue().counts()["processing"])
            assert len(ran) == calls
            advance(app, 3601)
    assert ran == [[0, 1, 2, 3], [0, 1], [2], [3]]


def test_retry_puts_the_whole_batch_back(app, ran):
    @app.batch_task(retries=0)
    def save(numbers):
        ran.append(numbers)
        if len(ran) == 1:
            raise treadle.Retry(delay=60)

    save.map(range(5))
    drain(app)
    assert app.queue().counts()["scheduled"] == 5
    advance(app, 61)
    drain(app)
    assert ran == [[0, 1, 2, 3, 4]] * 2


def test_a_batch_that_outlasts_its_worker_is_handed_back(app, ran):
    @app.batch_task(size=3)
    async def save(numbers):
        ran.append(numbers)
        await asyncio.sleep(60)

    save.map(range(3))
    with app.worker(grace=0):
        eventually(lambda: ran)
    assert {(job.state, job.failures, job.attempts) for job in app.jobs()} == {("pending", 0, 1)}


def test_an_item_that_is_cancelled_is_left_out_of_the_halves(app, ran):
    @app.batch_task(size=4, retries=0)
    def save(numbers):
        ran.append(numbers)
        if len(ran) == 1:
            jobs[3].cancel()
            eventually(lambda: treadle.current_job().members[3].cancelled)
            raise OSError

    jobs = save.map(range(4))
    drain(app, concurrency=1)
    assert ran == [[0, 1, 2, 3], [0], [1, 2]]
