"""What dependencies and enqueue hooks cost, beside plain jobs."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import medians
from benchmarks.rows import Row
from benchmarks.sections.flow import ROW, Trial
from benchmarks.sections.together import ENGINES, store

JOBS = 50_000


def open_session() -> Iterator[str]:
    yield "session"


class Extended(Trial):
    """Its task has a generator as a dependency, and a hook gives each job a header."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.app.on_enqueue(lambda job: job.headers.update(request_id="4bf92f3577b34da6"))

    def body(self, number: float, text: str, session: str = treadle.Depends(open_session)) -> None:
        self.starts.append(time.perf_counter())


def enqueue_rate(trial: Trial, jobs: int, bulk: bool) -> float:
    began = time.perf_counter()
    if bulk:
        trial.task.enqueue_many(itertools.repeat(ROW, jobs))
    else:
        for _ in range(jobs):
            trial.task.enqueue(*ROW)
    return jobs / (time.perf_counter() - began)


def extensions(plan: Plan) -> Iterator[Row]:
    with store(plan.engine) as url:
        plain, extended = Trial(url), Extended(url)

        def rates(measure, *args):
            return medians({each: partial(measure, each, *args) for each in (plain, extended)}, plan.rounds)

        with closing(plain.app), closing(extended.app):
            for what, found, target in [
                ("drain with a dependency and a hook's header", rates(Trial.plain, JOBS), 0.6),
                ("enqueue with a hook", rates(enqueue_rate, JOBS // 25, False), None),
                ("bulk enqueue with a hook", rates(enqueue_rate, JOBS, True), None),
            ]:
                yield Row(f"{what}, jobs/s", found[extended], "plain jobs", found[plain], target)


CASES = apart(Case("extensions", extensions, ENGINES))
