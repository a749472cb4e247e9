"""Tags: jobs that belong together are listed, counted, awaited, cancelled and followed as a whole."""

import random
import time
from collections import Counter

import pytest

import treadle
from tests.support import advance, drain, eventually


def present(counts):
    return {state: jobs for state, jobs in counts.items() if jobs}


@pytest.fixture
def crawl(app, ran):
    @app.task(name="crawl")
    def crawl(depth):
        ran.append(depth)
        if depth:
            crawl.enqueue(depth - 1)
            crawl.enqueue(depth - 1)

    return crawl


def test_jobs_are_listed_and_changed_by_tag(app, echo, broken, call):
    first = echo.using(tags=["b", 42, "b"], priority=1).enqueue()
    second = broken.using(tags="42", queue="other").enqueue()
    echo.using(tags=["4"]).enqueue()
    echo.enqueue()
    assert first.info().tags == ["42", "b"]
    assert [job.id for job in call(app.jobs, tag=42)] == [second.id, first.id]
    assert [job.id for job in app.jobs(tag=42, sort="priority")] == [first.id, second.id]
    assert [
        app.jobs(tag=42, **only).total for only in ({"task": "echo"}, {"queue": "other"}, {"state": "failed"})
    ] == [1, 1, 0]
    drain(app)
    assert present(call(app.tag(42).counts)) == {"completed": 1, "failed": 1}
    assert (call(app.retry_jobs, tag="b"), call(app.tag(42).retry_failed)) == (0, 1)
    assert (call(app.cancel_jobs, tag=42), call(app.delete_jobs, tag=42)) == (1, 2)
    assert (app.jobs().total, present(app.tag(42).counts())) == (2, {})
    with pytest.raises(treadle.InvalidOption, match="state= or tag="):
        app.delete_jobs()


def test_every_way_to_enqueue_inherits_tags_unless_the_job_gives_its_own(app, echo):
    helper = app.task(name="helper")(lambda: echo.enqueue("direct call").id)
    prepared = echo.prepare("prepared earlier")

    @app.task
    async def parent():
        await echo.aenqueue("async")
        prepared.enqueue()
        echo.map(["bulk"])
        treadle.gather([echo.prepare("workflow")]).enqueue()
        helper()
        echo.using(tags=["own"]).enqueue("own")
        echo.using(tags=[]).enqueue("none")

    parent.using(tags=["a", "b"]).enqueue()
    drain(app)
    tags = {job.args[0]: job.tags for job in app.jobs(task="echo")}
    assert (tags.pop("own"), tags.pop("none")) == (["own"], [])
    assert list(tags.values()) == [["a", "b"]] * 5


def test_a_batch_passes_on_the_tags_that_its_items_share(app, echo):
    @app.batch_task
    def batch(items):
        echo.enqueue(treadle.current_job().item_tags)

    for own in "xy":
        batch.using(tags=["all", own]).enqueue(1)
    drain(app)
    (job,) = app.jobs(task="echo")
    assert (job.tags, job.args) == (["all"], ([["all", "x"], ["all", "y"]],))


def test_then_starts_after_the_last_job_with_retries_and_late_additions(app, crawl, echo, ran, call):
    @app.task(retries=1, backoff=treadle.constant(60))
    def flaky():
        assert treadle.current_job().attempt > 1
        crawl.enqueue(1)

    crawl.using(tags=["crawl"]).enqueue(3)
    flaky.using(tags=["crawl"]).enqueue()
    reports = [call(app.tag("crawl").then, echo.prepare("report")) for _ in range(2)]
    drain(app)
    assert (len(ran), reports[0].info().state) == (15, "waiting")
    advance(app, 61)
    drain(app)
    assert (len(ran), ran[-2:]) == (20, ["report", "report"])


def test_then_waits_for_jobs_that_are_added_before_it_starts(app, echo):
    report = app.tag("t").then(echo.prepare())
    late = echo.using(tags=["t"], delay=60).enqueue()
    drain(app)
    assert (report.info().state, app.jobs("scheduled").total) == ("waiting", 1)
    late.delete()
    drain(app)
    assert report.info().state == "completed"


def test_then_starts_however_the_jobs_ended_and_can_be_asked_for_from_inside(app, broken, echo):
    @app.task
    def start():
        broken.enqueue()
        return app.tag("t").then(echo.prepare("report").then(echo)).id

    job = start.using(tags=["t"]).enqueue()
    drain(app)
    assert app.job(job.result(0)).result(0) == "report"
    assert present(app.tag("t").counts()) == {"completed": 1, "failed": 1}


def test_wait_returns_when_the_whole_crawl_is_done(app, crawl, call):
    tag = app.tag("crawl")
    assert present(call(tag.wait, 0)) == {}
    crawl.using(tags=["crawl"]).enqueue(5)
    with pytest.raises(treadle.ResultTimeout, match="unfinished jobs"):
        call(tag.wait, 0.02)
    with app.worker():
        assert present(call(tag.wait, timeout=30)) == {"completed": 63}


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_cancel_stops_work_that_keeps_spreading(app, call, seconds):
    @app.task
    def spread():
        time.sleep(seconds)
        spread.enqueue()
        spread.enqueue()

    tag = app.tag("fire")
    spread.using(tags=["fire"]).enqueue()
    with app.worker(concurrency=4):
        eventually(lambda: tag.counts()["completed"] > 10)
        assert call(tag.cancel) > 0
    assert present(tag.counts()).keys() == {"completed", "cancelled"}


def test_counts_agree_with_the_jobs_through_any_changes(app, echo, broken):
    chance, jobs = random.Random(16), []
    for step in range(120):
        if step % 30 == 29:
            advance(app, 30)
            drain(app)
        elif jobs and chance.random() < 0.4:
            getattr(chance.choice(jobs), chance.choice(["cancel", "retry", "delete"]))()
        else:
            options = chance.choice([{}, {"delay": 45}, {"lane": "l"}, {"unique": step % 3}, {"expires": 10}])
            task = chance.choice([echo, broken]).using(
                tags=chance.sample("abc", chance.randrange(3)), **options
            )
            jobs.append(task.enqueue())
        if step % 5 == 4:
            everything = app.jobs(limit=1000)
            for tag in "abc":
                tagged = [job for job in everything if tag in job.tags]
                assert present(app.tag(tag).counts()) == Counter(job.state for job in tagged)
                assert [job.id for job in app.jobs(tag=tag)] == [job.id for job in tagged]


def test_mistakes_are_refused(app, echo):
    for tags, problem in ((range(9), "at most 8"), ([""], "non-empty"), (7, "a list"), ({"a": 1}, "a list")):
        with pytest.raises(treadle.InvalidOption, match=problem):
            echo.using(tags=tags)
    with pytest.raises(treadle.InvalidOption, match="wait for itself"):
        app.tag("t").then(echo.using(tags=["t"]).prepare())
    with pytest.raises(treadle.InvalidOption, match="prepared call"):
        app.tag("t").then(echo)
    job = app.task(name="selfish", retries=0)(lambda: app.tag("t").wait()).using(tags=["t"]).enqueue()
    drain(app)
    assert "wait for itself" in job.info().error


def test_then_needs_only_a_worker_for_its_own_queue(app, echo):
    echo.using(tags=["crawl"]).enqueue()
    unserved, served = (app.tag("crawl").then(echo.using(queue=q).prepare(q)) for q in ("other", "default"))
    drain(app, queues=["default"])
    assert (served.result(0), unserved.info().state) == ("default", "waiting")
    drain(app)
    assert unserved.result(0) == "other"


def test_a_whole_workflow_can_be_tagged(app, echo):
    inner = treadle.gather([echo.using(tags=["own"]).prepare(1), echo.prepare(2)]).then(echo).using(tags=[42])
    echo.prepare(0).then(inner).then(echo).enqueue()
    assert [job.tags for job in app.jobs(order="asc")] == [[], ["42", "own"], ["42"], ["42"], []]
