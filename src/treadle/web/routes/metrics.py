"""Metrics for Prometheus. They are read from the store, so any one server reports for all workers."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Struct, structs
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


class _Reading(Struct):
    """The figures that one scrape read from the store, in the form of a Prometheus collector."""

    queues: list[QueueInfo]
    oldest_waits: dict[str, float]
    totals: list[TaskStats]

    def collect(self) -> Iterator[Metric]:
        yield from self._sizes()
        attempts = CounterMetricFamily(
            "treadle_attempts", "Attempts that have ended.", labels=[*_LINE, "outcome"]
        )
        run = HistogramMetricFamily("treadle_run_seconds", "How long attempts ran.", labels=_LINE)
        wait = HistogramMetricFamily("treadle_wait_seconds", "How long jobs waited once due.", labels=_LINE)
        for each in self.totals:
            for outcome, count in structs.asdict(each.outcomes).items():
                attempts.add_metric([each.queue, each.task, outcome], count)
            run.add_metric([each.queue, each.task], _buckets(each.run_time), each.run_time.sum)
            wait.add_metric([each.queue, each.task], _buckets(each.wait_time), each.wait_time.sum)
        yield from (attempts, run, wait)

    def _sizes(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("treadle_jobs", "Jobs in the store.", labels=[*_LINE, "state"])
        unserved = GaugeMetricFamily(
            "treadle_unserved_jobs", "Pending jobs that no worker takes.", labels=_LINE
        )
        paused = GaugeMetricFamily("treadle_queue_paused", "1 if the queue is paused.", labels=["queue"])
        oldest = GaugeMetricFamily(
            "treadle_oldest_wait_seconds", "The longest wait so far.", labels=["queue"]
        )
        for queue in self.queues:
            paused.add_metric([queue.name], queue.paused)
            oldest.add_metric([queue.name], self.oldest_waits.get(queue.name, 0))
            for task, counts in queue.tasks.items():
                unserved.add_metric([queue.name, task], queue.unserved.get(task, 0))
                for state, count in counts.items():
                    jobs.add_metric([queue.name, task, state.value], count)
        yield from (jobs, unserved, paused, oldest)


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(zip(_BUCKETS, (*histogram.at_most, histogram.count), strict=True))


@routes.get("/metrics")
async def metrics(site: Site) -> Annotated[Response, "text/plain"]:
    """Give depths, waits, outcomes and times in Prometheus's text format."""
    app = site.app
    reading = _Reading(await app.aqueues(), await app.stats.aoldest_waits(), await app.stats.atotals())
    return Response(generate_latest(reading), media_type="text/plain; version=0.0.4")
