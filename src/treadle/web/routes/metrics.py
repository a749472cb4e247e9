"""Metrics for Prometheus. They are read from the store, so any one server reports for all workers."""

from collections import Counter
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Annotated, Any

from msgspec import structs
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from treadle.client.backlogs import oldest_by_queue
from treadle.model.fleet import WorkerInfo, WorkerStatus
from treadle.model.jobs import QueueInfo
from treadle.model.operations import Backlog
from treadle.model.stats import BOUNDS, Histogram, TaskStats
from treadle.web.routing import Routes
from treadle.web.site import Site

routes = Routes("System")

_LINE = ["queue", "task"]
_BUCKETS = [*map(floatToGoString, BOUNDS), "+Inf"]


def _gauge(name: str, about: str, labels: list[str], values: Iterable[tuple[Any, ...]]) -> Metric:
    """Make a gauge from rows that have a value for each label, and then the number."""
    gauge = GaugeMetricFamily(f"treadle_{name}", about, labels=labels)
    for *named, number in values:
        gauge.add_metric(list(map(str, named)), number)
    return gauge


def _sizes(queues: list[QueueInfo], backlogs: list[Backlog]) -> list[Metric]:
    lines = [(queue, task) for queue in queues for task in queue.tasks]
    counts = ((queue.name, task, *each) for queue, task in lines for each in queue.tasks[task].items())
    unserved = ((queue.name, task, queue.unserved.get(task, 0)) for queue, task in lines)
    startable = {(queue.name, task): 0 for queue, task in lines} | {
        (each.queue, each.task): each.jobs for each in backlogs
    }
    waits = dict.fromkeys((queue.name for queue in queues), 0.0) | oldest_by_queue(backlogs)
    return [
        _gauge("jobs", "Jobs in the store.", [*_LINE, "state"], counts),
        _gauge("unserved_jobs", "Pending jobs that no worker takes.", _LINE, unserved),
        _gauge(
            "queue_paused",
            "1 if the queue is paused.",
            ["queue"],
            ((each.name, each.paused) for each in queues),
        ),
        _gauge(
            "backlog_jobs",
            "Jobs that another worker could start.",
            _LINE,
            ((*line, jobs) for line, jobs in startable.items()),
        ),
        _gauge("oldest_wait_seconds", "The longest wait of a job in the backlog.", ["queue"], waits.items()),
    ]


def _workers(workers: list[WorkerInfo]) -> list[Metric]:
    statuses = Counter(dict.fromkeys(WorkerStatus, 0))
    statuses.update(worker.status for worker in workers)
    live = [worker for worker in workers if worker.status.live]
    working = [each for worker in live for each in worker.processes if not each.standby]
    # A job that waits for a result has lent its slot to another.
    busy = sum(min(each.busy, each.concurrency) for each in working)
    slots = [("busy", busy), ("free", sum(each.concurrency for each in working) - busy)]
    longest = {
        (job.queue, job.task): job.seconds
        for job in sorted((job for worker in live for job in worker.jobs), key=lambda job: job.seconds)
        if not job.is_stream
    }
    return [
        _gauge("workers", "Workers that report.", ["status"], statuses.items()),
        _gauge("slots", "The slots of live workers.", ["state"], slots),
        _gauge(
            "worker_memory_bytes",
            "The resident memory of a worker's processes.",
            ["worker"],
            ((each.id, each.memory) for each in live),
        ),
        _gauge(
            "oldest_running_seconds",
            "How long the oldest running job has run.",
            _LINE,
            ((*line, seconds) for line, seconds in longest.items()),
        ),
    ]


def _attempts(totals: list[TaskStats]) -> list[Metric]:
    attempts = CounterMetricFamily(
        "treadle_attempts", "Attempts that have ended.", labels=[*_LINE, "outcome"]
    )
    run = HistogramMetricFamily("treadle_run_seconds", "How long attempts ran.", labels=_LINE)
    wait = HistogramMetricFamily("treadle_wait_seconds", "How long jobs waited once due.", labels=_LINE)
    timeouts = CounterMetricFamily("treadle_timeouts", "Attempts that have timed out.", labels=_LINE)
    crashes = CounterMetricFamily(
        "treadle_crashes", "Attempts whose isolated process has died.", labels=_LINE
    )
    for each in totals:
        timeouts.add_metric([each.queue, each.task], each.timeouts)
        crashes.add_metric([each.queue, each.task], each.crashes)
        for outcome, count in structs.asdict(each.outcomes).items():
            attempts.add_metric([each.queue, each.task, outcome], count)
        run.add_metric([each.queue, each.task], _buckets(each.run_time), each.run_time.sum)
        wait.add_metric([each.queue, each.task], _buckets(each.wait_time), each.wait_time.sum)
    return [attempts, timeouts, crashes, run, wait]


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(zip(_BUCKETS, (*histogram.at_most, histogram.count), strict=True))


@routes.get("/metrics")
async def metrics(site: Site) -> Annotated[Response, "text/plain"]:
    """Give backlogs, workers, outcomes and times in Prometheus's text format."""
    app = site.app
    found = [
        *_sizes(await app.aqueues(), await app.stats.abacklogs()),
        *_workers(await app.aworkers()),
        *_attempts(await app.stats.atotals()),
        CounterMetricFamily(
            "treadle_lost_workers", "Worker processes that have died.", await app.stats.alost_workers()
        ),
    ]
    collector = SimpleNamespace(collect=lambda: found)
    return Response(generate_latest(collector), media_type="text/plain; version=0.0.4")
