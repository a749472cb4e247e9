"""What an operator's questions cost on a large store. `--scale` sizes it."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.rows import Row
from benchmarks.sections.together import ENGINES, store
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedJob
from treadle.model.jobs import Outcome, State
from treadle.policy.history import Entry

FAILED, CAUSES, PENDING, LANES = 1_000_000, 50, 100_000, 10_000


def milliseconds(call: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(rounds))


def failures(plan: Plan) -> Iterator[Row]:
    """The failed jobs are imported, since running them would take minutes. So the first read has to index them."""
    size = plan.sized(FAILED)
    histories = [
        Entry(Outcome.FAILED, error="KeyError: 1", place=f"shop:{n} in sync").line() for n in range(CAUSES)
    ]
    with store(plan.engine) as url, closing(treadle.App(url)) as app:
        body, first = app.task_named("sync").prepare(1).body, time.time_ns() // 1000 - size
        for start in range(first, first + size, JOBS_AT_ONCE):
            fields = {"line": "default\tsync", "state": State.FAILED, "body": body}
            keys = range(start, min(start + JOBS_AT_ONCE, first + size))
            jobs = [
                ExportedJob(key=key, finished=key, history=histories[key % CAUSES], **fields) for key in keys
            ]
            run(admin_of(app.client.engine).import_jobs(jobs))
        indexing = milliseconds(app.failures, 1) / 1e3
        if sum(group.count for group in app.failures()) != size:
            raise RuntimeError("the groups do not add up to the failed jobs")
        took = milliseconds(app.failures, 5 * plan.rounds)
    yield Row(f"{size:,} failed jobs by {CAUSES} causes, ms", took, "goal", 100, 1, at_most=True)
    yield Row("indexing them once after an import or upgrade, s", indexing)


def lanes(plan: Plan) -> Iterator[Row]:
    size, count = plan.sized(PENDING), plan.sized(LANES)
    with store(plan.engine) as url, closing(treadle.App(url)) as app:
        task = app.task(name="sync", lane_limit=treadle.Limit(running=1))(lambda: None)
        *_, last = task.enqueue_many(task.using(lane=number % count).prepare() for number in range(size))
        with app.worker(queues=["other"]):
            for what, call in [
                (f"the largest of {count:,} lanes with {size:,} jobs", app.lanes),
                ("their backlog", app.stats.backlogs),
                ("one job's holdup", last.holdup),
            ]:
                yield Row(f"{what}, ms", milliseconds(call, plan.rounds))


CASES = apart(*(Case(each.__name__, each, ENGINES) for each in (failures, lanes)))
