"""Metrics for Prometheus. They are read from the store, so any one server reports for all workers."""

from types import SimpleNamespace
from typing import Annotated

from msgspec import structs
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from treadle.model.jobs import QueueInfo
from treadle.model.stats import BOUNDS, Histogram, TaskStats
from treadle.web.routing import Routes
from treadle.web.site import Site

routes = Routes("System")

_LINE = ["queue", "task"]
_BUCKETS = [*map(floatToGoString, BOUNDS), "+Inf"]


def _sizes(queues: list[QueueInfo], oldest_waits: dict[str, float]) -> list[Metric]:
    jobs = GaugeMetricFamily("treadle_jobs", "Jobs in the store.", labels=[*_LINE, "state"])
    unserved = GaugeMetricFamily("treadle_unserved_jobs", "Pending jobs that no worker takes.", labels=_LINE)
    paused = GaugeMetricFamily("treadle_queue_paused", "1 if the queue is paused.", labels=["queue"])
    oldest = GaugeMetricFamily("treadle_oldest_wait_seconds", "The longest wait so far.", labels=["queue"])
    for queue in queues:
        paused.add_metric([queue.name], queue.paused)
        oldest.add_metric([queue.name], oldest_waits.get(queue.name, 0))
        for task, counts in queue.tasks.items():
            unserved.add_metric([queue.name, task], queue.unserved.get(task, 0))
            for state, count in counts.items():
                jobs.add_metric([queue.name, task, state.value], count)
    return [jobs, unserved, paused, oldest]


def _attempts(totals: list[TaskStats]) -> list[Metric]:
    attempts = CounterMetricFamily(
        "treadle_attempts", "Attempts that have ended.", labels=[*_LINE, "outcome"]
    )
    run = HistogramMetricFamily("treadle_run_seconds", "How long attempts ran.", labels=_LINE)
    wait = HistogramMetricFamily("treadle_wait_seconds", "How long jobs waited once due.", labels=_LINE)
    for each in totals:
        for outcome, count in structs.asdict(each.outcomes).items():
            attempts.add_metric([each.queue, each.task, outcome], count)
        run.add_metric([each.queue, each.task], _buckets(each.run_time), each.run_time.sum)
        wait.add_metric([each.queue, each.task], _buckets(each.wait_time), each.wait_time.sum)
    return [attempts, run, wait]


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(zip(_BUCKETS, (*histogram.at_most, histogram.count), strict=True))


@routes.get("/metrics")
async def metrics(site: Site) -> Annotated[Response, "text/plain"]:
    """Give depths, waits, outcomes and times in Prometheus's text format."""
    sizes = _sizes(await site.app.aqueues(), await site.app.stats.aoldest_waits())
    attempts = _attempts(await site.app.stats.atotals())
    collector = SimpleNamespace(collect=lambda: sizes + attempts)
    return Response(generate_latest(collector), media_type="text/plain; version=0.0.4")
