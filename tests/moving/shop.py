"""A namespace that holds one of everything, and all that can be seen of it."""

from msgspec import structs

import treadle
from tests.support import drain
from treadle.engines.ops import run
from treadle.engines.records import Demand, Exchange, Report

LARGE = "x" * 5000  # which Redis keeps outside its scripts


class Shop:
    def __init__(self, app, *, mended=True):
        self.app, self.seen = app, []

        @app.task(name="echo", retries=0)
        def echo(value):
            self.seen.append(value)
            return value

        @app.task(name="flaky", retries=0)
        def flaky():
            job = treadle.current_job()
            small = job.step("small", lambda: self.seen.append("step") or 1)
            large = job.step("large", lambda: LARGE)
            job.progress(1, 2, "half")
            if not mended:
                raise RuntimeError("broken")
            return small + len(large)

        @app.task(name="in_turn", lane_limit=treadle.Limit(ordered=True), backoff=treadle.constant(600))
        def in_turn(number):
            if not mended:
                raise RuntimeError("later")
            self.seen.append(("turn", number))

        self.echo, self.flaky, self.in_turn = echo, flaky, in_turn

    def fill(self):
        app, echo = self.app, self.echo
        done = echo.using(id="done").enqueue(LARGE)
        gone = echo.enqueue("gone")
        failed = self.flaky.using(id="failed").enqueue()
        echo.using(id="orphan", after=failed).enqueue("orphan")
        for number in range(3):
            self.in_turn.using(lane="a").enqueue(number)
        later = echo.using(id="later", delay=300).enqueue("later")
        echo.using(id="joined", after=[done, gone, later]).enqueue("joined")
        drain(app, concurrency=1)
        gone.delete()

        echo.using(id="running", queue="held", expires=60).enqueue("running")
        echo.using(queue="held", unique="u").enqueue("holder")
        claim(app, "held", 2)
        echo.using(queue="held", unique="u").enqueue("successor")
        for priority in (0, 5, -(2**40), 5):
            echo.using(queue="ranked", priority=priority).enqueue(("ranked", priority, len(self.seen)))
            self.seen.append(None)
        echo.using(lane="b", priority=3).map(["b1", "b2"])
        echo.using(id="cancelled").enqueue("cancelled").cancel()
        echo.using(id="expiring", queue="paused", expires=100).enqueue("expiring")
        app.queue("paused").pause()
        app.schedules.add("weekly", echo.prepare("weekly"), every=7 * 86_400)
        app.schedules.run_now("weekly")
        app.schedules.add("idle", echo.prepare("idle"), cron="0 0 1 1 *")
        app.schedules.pause("idle")

        app.store.set("plain", {"a": (1, b"\xff")})
        app.store.set("large", LARGE, ttl=3600)
        app.store.incr("counter", 41)
        app.private_store.set("bookmark", 7)
        app.priority_queue("q").push_many([("é\0", 2**53 - 1), ("low", -3)])
        run(app.client.engine.priority_queues.push("foreign", [(b"\xff", float("inf")), (b"half", 0.5)]))
        app.pipe("p", prefix="x", postfix="y", states=["old"]).add("a:b", "old", "kept")
        app.pipe("p", prefix="x", postfix="y").add("a:b", "collector", "")
        app.pipe("empty").add(1, "done", "m"), app.pipe("empty").clear(1, "done")
        return self


def claim(app, queue, jobs, lease=-1):
    """Claims jobs for a worker, which by default is dead already."""
    turn = Exchange("w", 1, lease, Demand(jobs, jobs, ["echo"], queues=[queue]), [], "")
    return run(app.client.engine.exchange(turn, Report()))


def contents(app):
    engine = app.client.engine
    return {
        "jobs": {job.id: job for job in app.jobs(limit=10**5)},
        "paused": [queue.name for queue in app.queues() if queue.paused],
        "schedules": run(engine.schedules(None, False, 0, 1000))[1],
        "store": {key: app.store.get(key) for key in app.store.keys()},  # noqa: SIM118
        "queues": {
            name: run(engine.priority_queues.peek(name, 0, 10**5, True)) for name in app.priority_queues()
        },
        "pipes": {pipe.settings: pipe.counts() for pipe in app.pipes()},
    }


def assert_arrived(before, after):
    """All is as it was, except that a running job is pending, with a lost attempt."""
    expected = dict(before["jobs"])
    for id, job in expected.items():
        if job.state == "processing":
            moved = after["jobs"][id]
            assert [attempt.outcome for attempt in moved.history] == ["lost"]
            lost = {"history": moved.history, "error": moved.error, "started_at": moved.started_at}
            expected[id] = structs.replace(job, state=treadle.State.PENDING, crashes=1, **lost)
    assert list(after["jobs"]) == list(expected)
    assert after == before | {"jobs": expected}
