"""`feed` and `process` make exactly one job of everything, wherever a caller dies or stalls."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.support import drain, eventually
from treadle.engines.ops import run
from treadle.engines.pipes import Offer


def stalled(op, steps):
    """The rest of an operation that has taken so many steps, or None if it ended within them."""
    step = next(op)
    try:
        for _ in range(steps):
            step = op.send(step.run())
    except StopIteration:
        return None

    def rest(step=step):
        try:
            while True:
                try:
                    value = yield step
                except Exception as error:
                    step = op.throw(error)
                else:
                    step = op.send(value)
        except StopIteration:
            return

    return rest()


def test_a_caller_may_stall_at_any_step_while_another_finishes_and_the_jobs_vanish(app):
    seen = []
    queue, pipe = app.priority_queue("q"), app.pipe("p")
    read = app.task(name="read")(lambda item: seen.append(item))
    handle = app.task(name="handle")(lambda id, members: seen.extend(members))

    def check(fill, begin, finish):
        fill(["warm-up"]), finish(), drain(app)  # so that no step is spent on loading scripts
        for steps in range(100):
            seen.clear()
            fill(items := [f"{steps}a", f"{steps}b"])
            rest = stalled(begin(), steps)
            drain(app), finish(), drain(app)
            assert sorted(seen) == items
            if rest is None:
                return steps
            app.delete_jobs("completed")
            run(rest)
            assert app.jobs().total == 0
        raise AssertionError("the operation never ends")

    def collect(members):
        for member in members:
            pipe.add(member, "collector", member)

    assert check(queue.push_many, lambda: queue._feed(read), lambda: queue.feed(read)) >= 5
    rounds = check(collect, lambda: pipe._process(handle), lambda: pipe.process(handle))
    assert rounds >= 5
    assert pipe.counts() == {"collector": 0, "processing": 0, "done": 2 * rounds + 3, "failed": 0}


def test_each_claim_records_the_job_that_it_is_given_whatever_the_keys_are(app):
    pipe, pipes = app.pipe("p"), app.client.engine.pipes
    ref, jobs = pipe.settings.ref, {"": 2**53 - 1, 'a"b': 7, "c": 900}
    for id in jobs:
        pipe.add(id, "collector", id)
    offers = [Offer(id, pipe.key(id, "collector"), pipe.key(id, "processing"), [id.encode()]) for id in jobs]
    batch = run(pipes.stage(ref, offers))
    assert batch.members == {id: [id.encode()] for id in jobs}
    run(pipes.unstage(ref, batch.number - 1, dict.fromkeys(jobs, 1)))
    assert run(pipes.stage(ref, [])) == batch
    run(pipes.unstage(ref, batch.number, jobs))
    run(pipes.unstage(ref, batch.number, dict.fromkeys(jobs, 1)))
    claims, _ = run(pipes.claims(ref, None, with_members=False))
    assert ({claim.id: claim.job for claim in claims}, run(pipes.stage(ref, []))) == (jobs, None)


def test_rivals_share_the_work(app):
    queue, pipe, task = app.priority_queue("q"), app.pipe("p"), app.task_named("task")
    queue.push_many(map(str, range(2000)))
    pipe.register_messages({"receiver": {"name": "", "id": id}, "action": {"type": ""}} for id in range(300))
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: queue.feed(task) + pipe.process(task), range(4)))
    assert sum(map(len, made)) == len(set(itertools.chain(*made))) == app.jobs(limit=0).total == 2300


FEEDER = """
import sys, treadle
app = treadle.App(sys.argv[1], namespace=sys.argv[2])
while True:
    app.priority_queue("q").feed(app.task_named("task"), 3)
"""


@pytest.mark.parametrize("url", ["sqlite", "cluster"], indirect=True)
def test_killed_feeders_lose_and_repeat_nothing(app, url, namespace):
    queue, items = app.priority_queue("q"), [f"{number:04}" for number in range(1500)]
    queue.push_many(items)
    for _ in range(3):
        left = queue.count()
        with subprocess.Popen([sys.executable, "-c", FEEDER, url, namespace]) as feeder:
            try:
                eventually(lambda left=left: queue.count() <= max(0, left - 10))
            finally:
                feeder.kill()
    queue.feed(app.task_named("task"))
    assert sorted(job.args[0] for job in app.jobs(limit=5000).items) == items


def test_structures_spread_over_shards_whatever_braces_they_hold(cluster_url, cluster_nodes, namespace):
    app = treadle.App(cluster_url, namespace=namespace)
    for number in range(60):
        app.priority_queue(f"{{same}}queue{number}").push("x")
        app.pipe(f"{{same}}pipe{number}").add("{id}", "done", "x")
    assert all(
        node.keys(f"*{namespace}*same}}{kind}*") for node in cluster_nodes for kind in ("queue", "pipe")
    )
    assert len(app.priority_queues()) == len(app.pipes()) == 60
