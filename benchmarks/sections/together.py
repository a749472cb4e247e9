"""Tags, signals, output, `as_completed` and steps: each beside plain jobs, a goal or DBOS. `--scale` sizes them."""

import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import treadle
from benchmarks.cases import DURABLE, Case, Plan, apart
from benchmarks.environments import PROJECT, folder_with
from benchmarks.harness import empty_store, medians, running, wait_until
from benchmarks.postgres import postgres_server
from benchmarks.rows import Row
from benchmarks.sections.flow import Trial
from benchmarks.together import tasks, ten_steps
from treadle.client.reads import read_job
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.records import Detail, Details
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedJob

JOBS, WAITING, WATCHED, CHUNKS, STARTS = 50_000, 1_000_000, 100_000, 200_000, 100
STEPPED = {"treadle": 1000, "dbos": 200}  # jobs; each drain takes a few seconds
SLOTS = (16, 256)  # each system is judged by the better of these; 256 leaves DBOS without a limit
PATIENCE = 300
ENGINES = (*DURABLE, "postgres")


@contextmanager
def store(engine: str) -> Iterator[str]:
    if engine == "postgres":
        with postgres_server() as server:
            yield server.url
    else:
        with empty_store(engine) as url:
            yield url


@contextmanager
def served(engine: str) -> Iterator[subprocess.Popen]:
    """Bind the tasks to an empty store, and yield the process of a warm worker for them."""
    with store(engine) as url, closing(tasks.app):
        tasks.app.bind(url)
        command = [sys.executable, "-m", "treadle", "worker", f"{tasks.__name__}:app", "--url", url]
        with running([*command, "--log-level", "error"], cwd=PROJECT) as worker:
            tasks.start.enqueue().result(PATIENCE)
            yield worker


def tags(plan: Plan) -> Iterator[Row]:
    with store(plan.engine) as url:
        plain, tagged, jobs = Trial(url), Trial(url), plan.sized(JOBS)
        tagged.task = tagged.task.using(tags=["crawl:7"])
        with closing(plain.app), closing(tagged.app):
            trials = {"plain": partial(plain.plain, jobs), "tagged": partial(tagged.plain, jobs)}
            rates = medians(trials, plan.rounds)
    yield Row("drain of tagged jobs, jobs/s", rates["tagged"], "plain jobs", rates["plain"], 0.6)


def put_to_sleep(app: treadle.App, jobs: int) -> None:
    """Run one job up to its wait for a signal, and import copies of it. Running a million would take ten minutes."""
    engine = app.client.engine
    first = app.task(name="waiter")(lambda: treadle.current_job().wait_for("go")).enqueue()
    app.worker().run(burst=True)
    record, saved = run(read_job(engine, first.key, Detail.FULL)), run(engine.steps(first.key, None))
    fields = {name: getattr(record.details, name) for name in Details.__struct_fields__}
    fields |= {"line": record.line, "state": record.state, "body": record.body}
    keys = range(first.key - jobs, first.key)
    for at in range(0, jobs, JOBS_AT_ONCE):
        copies = [ExportedJob(key=key, steps=saved, **fields) for key in keys[at : at + JOBS_AT_ONCE]]
        run(admin_of(engine).import_jobs(copies))
    copy = treadle.Job(app.client, keys[0])
    copy.signal("go", "woken")
    app.worker().run(burst=True)
    if copy.result(0) != "woken" or app.queue().counts()["scheduled"] != jobs:
        raise RuntimeError("the copies do not wait for a signal as the first job does")


def waiting(plan: Plan) -> Iterator[Row]:
    """Each side has a store of its own, and the jobs that wait are in the queue that is drained."""
    with store(plan.engine) as empty_url, store(plan.engine) as full_url:
        alone, beside, jobs, asleep = Trial(empty_url), Trial(full_url), plan.sized(JOBS), plan.sized(WAITING)
        with closing(alone.app), closing(beside.app):
            put_to_sleep(beside.app, asleep)
            trials = {"alone": partial(alone.plain, jobs), "beside": partial(beside.plain, jobs)}
            rates = medians(trials, plan.rounds)
    what = f"drain beside {asleep:,} jobs that wait for a signal, jobs/s"
    yield Row(what, rates["beside"], "that with none", rates["alone"], 0.9)


def delay_after(send: Callable[[], treadle.Job]) -> float:
    """Milliseconds from before `send` until the job's code runs. It pauses so that the worker is idle and alone."""
    time.sleep(0.01)
    began, job = time.monotonic(), send()
    time.sleep(0.01)
    return 1e3 * (job.result(PATIENCE) - began)


def signal(plan: Plan) -> Iterator[Row]:
    starts = plan.sized(STARTS) * plan.rounds

    def wake_one() -> treadle.Job:
        (job := asleep.pop()).signal("go")
        return job

    with served(plan.engine) as worker:
        asleep = list(tasks.wake.enqueue_many([()] * starts))
        wait_until(lambda: tasks.app.queue().counts()["scheduled"] == starts, worker)
        sends = {"signal": wake_one, "enqueue": tasks.start.enqueue}
        delays = medians({name: partial(delay_after, send) for name, send in sends.items()}, starts)
    yield Row("signal to start, ms", delays["signal"], "an enqueue", delays["enqueue"], 2, at_most=True)


def emit_rate(chunks: int) -> float:
    """It is timed until the job has completed, which it does only once all of its output is stored."""
    job = tasks.talk.enqueue(chunks)
    began = job.result(PATIENCE)
    seconds = time.monotonic() - began
    if (stored := sum(1 for _ in job.output())) != chunks:
        raise RuntimeError(f"{stored:,} of {chunks:,} chunks were stored")
    return chunks / seconds


def output(plan: Plan) -> Iterator[Row]:
    with served(plan.engine):
        rate = statistics.median(emit_rate(plan.sized(CHUNKS)) for _ in range(plan.rounds))
    yield Row("output of one job, chunks/s", rate, "goal", 20_000, 1)


def follow_backlog(size: int, follow: Callable[[list[treadle.Job]], float]) -> tuple[float, float]:
    """Let the worker loose on a backlog. Gives when that was, and what `follow` returns for the jobs."""
    queue = tasks.app.queue()
    queue.pause()
    jobs = list(tasks.start.enqueue_many([()] * size))
    began = time.monotonic()
    queue.resume()
    return began, follow(jobs)


def last_started(jobs: list[treadle.Job]) -> float:
    return jobs[-1].result(PATIENCE)


def all_read(jobs: list[treadle.Job]) -> float:
    if (given := sum(1 for _ in treadle.as_completed(jobs, PATIENCE))) != len(jobs):
        raise RuntimeError(f"as_completed gave {given:,} of {len(jobs):,} jobs")
    return time.monotonic()


def peak_of_reading(jobs: list[treadle.Job]) -> float:
    """The most MB that the reader allocates beyond the handles. Tracing is slow, so this pass is not timed."""
    tracemalloc.start()
    try:
        all_read(jobs)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def as_completed(plan: Plan) -> Iterator[Row]:
    size = plan.sized(WATCHED)
    tenth = plan.sized(WATCHED // 10)

    def rate(follow: Callable[[list[treadle.Job]], float]) -> float:
        began, ended = follow_backlog(size, follow)
        return size / (ended - began)

    with served(plan.engine):
        rates = medians({"plain": partial(rate, last_started), "read": partial(rate, all_read)}, plan.rounds)
        small, large = (follow_backlog(jobs, peak_of_reading)[1] for jobs in (tenth, size))
    yield Row(f"as_completed over {size:,} jobs, jobs/s", rates["read"], "plain drain", rates["plain"], 0.5)
    yield Row("its reader's peak, MB", large, f"that over {tenth:,}", small, at_most=True)


def steps(plan: Plan) -> Iterator[Row]:
    """Both systems run on this interpreter, and every drain has a new store."""
    paths = {"treadle": {}} | (
        {"dbos": {"PYTHONPATH": str(folder_with("dbos", "dbos"))}} if plan.peers else {}
    )
    labels = {}

    def drain(system: str, slots: int) -> float:
        with store(plan.engine) as url:
            words = map(str, (system, url, plan.sized(STEPPED[system]), slots))
            command = [sys.executable, "-m", ten_steps.__name__, *words]
            printed = subprocess.check_output(command, cwd=PROJECT, env=os.environ | paths[system])
        labels[system], rate = json.loads(printed.splitlines()[-1])
        return rate

    trials = {(system, slots): partial(drain, system, slots) for slots in SLOTS for system in paths}
    rates = medians(trials, plan.rounds)
    best = {labels[system]: max(rates[system, slots] for slots in SLOTS) for system in paths}
    ours = best.pop(labels["treadle"])
    peer = labels.get("dbos", "no peer")
    yield Row("drain of ten-step jobs, jobs/s", ours, peer, best.get(peer), 2, peers=best)


CASES = apart(
    *(Case(each.__name__, each, ENGINES) for each in (tags, waiting, signal, output, as_completed)),
    Case("steps", steps, ("sqlite", "postgres")),
)
