"""Statistics, on every engine."""

import asyncio
import random
import time

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.engines import ops
from treadle.model.errors import StoreFull
from treadle.model.stats import BOUNDS, OutcomeCounts
from treadle.policy import stats


def test_outcomes_add_up_across_workers_by_queue_and_task(app):
    @app.task(name="work", retries=1, backoff=treadle.constant(0))
    def work(how):
        if how == "fail":
            raise ValueError
        if how == "postpone" and treadle.current_job().attempt == 1:
            raise treadle.Retry(delay=0)

    for _ in range(2):
        work.map(["fine"] * 2500 + ["fail", "postpone"])
        work.using(queue="other").enqueue("fine")
        drain(app)
    app.delete_jobs("completed")

    default, other = app.stats.totals()
    assert (default.queue, default.task, other.queue) == ("default", "work", "other")
    assert default.outcomes == OutcomeCounts(completed=5002, retried=2, failed=2, postponed=2)
    assert default.run_time.count == default.wait_time.count == 5008
    assert other.outcomes == OutcomeCounts(completed=2)
    assert asyncio.run(app.stats.atotals()) == [default, other]


def test_a_running_worker_stores_its_counts(app):
    nap = app.task(name="nap")(lambda: time.sleep(0.03))
    with app.worker():
        nap.enqueue()
        (totals,) = eventually(app.stats.totals)
    assert totals.run_time.sum >= 0.03
    assert totals.run_time.at_most[BOUNDS.index(0.025)] == 0
    assert totals.run_time.at_most[-1] == 1


def test_a_delayed_job_waits_only_from_when_it_is_due(app):
    plain, delayed = (app.task(name=name, queue=name)(lambda: None) for name in ("plain", "delayed"))
    plain.enqueue()
    delayed.using(delay=1000).enqueue()
    advance(app, 1100)
    drain(app)
    waits = {each.task: each.wait_time.mean for each in app.stats.totals()}
    assert waits == {"plain": pytest.approx(1110, abs=11), "delayed": pytest.approx(110, abs=11)}


def test_the_oldest_wait_is_of_the_job_that_has_been_ready_longest(app):
    task = app.task_named("unserved")
    assert app.stats.oldest_waits() == {}
    task.using(delay=1000).enqueue()
    advance(app, 400)
    task.enqueue()
    task.using(queue="later", delay=9000).enqueue()
    advance(app, 700)
    drain(app)  # which makes the first job pending
    assert app.stats.oldest_waits() == {"default": pytest.approx(710, abs=11)}
    assert list(app.stats.oldest_waits(["other", "default"])) == ["default"]
    assert app.stats.oldest_waits(["other"]) == {}


def test_a_job_retried_by_hand_waits_from_then(app):
    @app.task(retries=0)
    def broken():
        raise ValueError

    job = broken.enqueue()
    drain(app)
    time.sleep(0.05)
    before = time.monotonic()
    job.retry()
    assert app.stats.oldest_waits()["default"] <= time.monotonic() - before + 0.01


def test_history_has_no_gaps_and_keeps_a_day(app):
    task = app.task(name="task")(lambda n: None)

    def completed(span):
        return sum(period.outcomes.completed for period in app.stats.history(span))

    task.map(range(7))
    drain(app)
    advance(app, 7200)
    task.map(range(3))
    drain(app)
    assert (completed(900), completed(3600), completed(86_400)) == (3, 3, 10)
    day = app.stats.history(86_400)
    assert len(day) == 288
    assert {(day[n + 1].start - day[n].start).seconds for n in range(287)} == {300}

    advance(app, 90_000)
    task.enqueue(0)
    drain(app)
    assert completed(86_400) == 1
    assert [len(ops.run(app.client.engine.counters.read(str(step)))[1]) for step in stats.SPANS] == [1, 1, 1]
    assert app.stats.totals()[0].outcomes.completed == 11
    with pytest.raises(treadle.InvalidOption, match="at most a day"):
        app.stats.history(90_000)


def test_counts_that_the_store_refused_arrive_later_and_jobs_go_on(app, monkeypatch):
    refusals = []

    def refuse(*args):
        refusals.append(args)
        raise StoreFull("Full.")

    task = app.task(name="task")(lambda n: n)
    with app.worker():
        monkeypatch.setattr(app.client.engine.counters, "add", refuse)
        task.enqueue(1).result(15)
        eventually(lambda: refusals)
        assert task.enqueue(2).result(15) == 2
        monkeypatch.undo()
    assert app.stats.totals()[0].outcomes.completed == 2


def test_histograms_agree_with_counting_by_hand():
    chance = random.Random(7)
    values = [chance.choice(BOUNDS) * chance.choice((1, chance.random() * 2)) for _ in range(2000)]
    halves = (stats.make_row([0] * 5, part, []) for part in (values[:700], values[700:]))
    _, histogram, empty = stats.read_row(stats.add_rows(halves))
    assert histogram.at_most == tuple(sum(value <= bound for value in values) for bound in BOUNDS)
    assert histogram.sum == pytest.approx(sum(values))
    assert histogram.quantile(0.5) == pytest.approx(sorted(values)[1000], rel=0.5)
    assert empty.mean is None and empty.quantile(0.5) is None
