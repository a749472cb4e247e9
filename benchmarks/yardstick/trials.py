"""The trials that a system is put through. Each checks that every job ran, and only once."""

import statistics
import time

import psutil

from benchmarks.yardstick.stage import Stage, Workload
from benchmarks.yardstick.stores import family_cpu
from benchmarks.yardstick.systems import System

SECONDS = 0.6  # that a trial's timed part should take
LARGE = 2**20
PACED_JOBS, STEADY_JOBS = 80, 1500
SETTLE, IDLE_WATCH = 2, 5


def backlog(system: System, workload: Workload) -> dict[str, float]:
    """Enqueue every job, then start the workers."""
    with _stage(system, workload) as stage:
        alone = stage.time_job_alone() if workload.job in ("sleep", "compute") else 0
        stage.start_producers()
        empty, at_rest = stage.store.size(), stage.store.cpu()
        [(began, ended)] = stage.send()
        filled, full = stage.store.cpu(), stage.store.size()
        stage.store.settle()
        stage.start_workers()
        times = stage.finish()
        return {
            "enqueue": stage.jobs / (ended - began),
            "drain": _drain_rate(stage, times, alone),
            "enqueue_cpu": 1e6 * (filled - at_rest) / stage.jobs,
            "drain_cpu": 1e6 * (stage.store.cpu() - filled) / stage.jobs,
            "pending_bytes": (full - empty) / stage.jobs,
            "completed_bytes": (stage.store.size() - empty) / stage.jobs,
            "alone": alone,
        }


def live(system: System, workload: Workload) -> dict[str, float]:
    """Enqueue while the workers run. The rate is from the first enqueue until all is sent and has run."""
    with _stage(system, workload) as stage:
        spans, times = _send_live(stage)
        began, ended = min(span[0] for span in spans), max(span[1] for span in spans)
        return {"rate": stage.jobs / (max(ended, *times) - began)}


def start_delay(system: System) -> dict[str, float]:
    """The median milliseconds from an enqueue to the job's first line, on an idle worker."""
    with Stage(system, Workload(send="paced"), PACED_JOBS) as stage:
        [sent], times = _send_live(stage)
        return {"delay": 1e3 * statistics.median(ran - at for ran, at in zip(times[1:], sent, strict=True))}


def steady_cpu(system: System) -> dict[str, float]:
    """The microseconds of the worker's and the store's CPU for each job, with a job every millisecond or so."""
    with Stage(system, Workload(send="paced", pause=0.001), STEADY_JOBS) as stage:
        [worker] = stage.start_workers()
        stage.start_producers()
        stage.wait_for_runs(1)
        before = family_cpu(worker.pid) + stage.store.cpu()
        stage.send()
        stage.finish()
        return {"cpu": 1e6 * (family_cpu(worker.pid) + stage.store.cpu() - before) / stage.jobs}


def idle(system: System) -> dict[str, float]:
    with Stage(system, Workload(send="one"), 100) as stage:
        [worker] = stage.start_workers()
        time.sleep(SETTLE)
        process = psutil.Process(worker.pid)
        figures = {"cpu": process.cpu_percent(IDLE_WATCH), "memory": process.memory_info().rss / 1e6}
        stage.start_producers()
        stage.send()
        stage.finish()  # a worker that cannot run a job is not idle, but broken
        return figures


def _stage(system: System, workload: Workload) -> Stage:
    return Stage(system, workload, round(SECONDS / (1 / system.pace + workload.cost)))


def _send_live(stage: Stage) -> tuple[list[list[float]], list[float]]:
    stage.start_workers()
    stage.start_producers()
    stage.wait_for_runs(stage.workload.producers)
    return stage.send(), stage.finish()


def _drain_rate(stage: Stage, times: list[float], alone: float) -> float:
    """Counted from when every worker has begun a job. A job notes its end, which is `alone` after its start.

    A worker may fetch much of a short backlog before its first job, so large ones count from the worker's start.
    """
    if stage.workload.size >= LARGE:
        began = max(ledger.started for ledger in stage.ledgers)
    else:
        began = max(min(runs)[0] for ledger in stage.ledgers if (runs := ledger.runs())) - alone
    return sum(time > began for time in times) / (max(times) - began)
