"""The first page: how many jobs there are, how they have fared, and what needs attention."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import structs

from treadle.app import App
from treadle.client.client import make_query
from treadle.client.failures import newest_failed
from treadle.engines.ops import run
from treadle.model.jobs import State
from treadle.model.stats import Histogram, Period
from treadle.web.dashboard import wording
from treadle.web.dashboard.charts import Chart, Series, draw
from treadle.web.dashboard.views import View, Views

routes = Views()

_SPANS = {"15m": 900, "1h": 3600, "24h": 86_400}
_ROWS = 6
_SECONDS_FOR_A_RATE = 5
_JOINED_IN_SMALL_CHARTS = 4

_Point: TypeAlias = list[Period]


@routes.page("/")
def overview(app: App, span: Literal["15m", "1h", "24h"] = "15m") -> View:
    queues, periods = app.queues(), app.stats.history(_SPANS[span])
    return {
        "span": span,
        "spans": _SPANS,
        "counts": {state: sum(queue.counts[state] for queue in queues) for state in State},
        "queues": sorted(queues, key=lambda queue: -queue.counts[State.PENDING])[:_ROWS],
        "unserved": [queue for queue in queues if queue.unserved and not queue.paused],
        "workers": [worker for worker in app.workers() if worker.status.live],
        "failures": run(newest_failed(app.client, _ROWS))
        or run(app.client.page(make_query(State.FAILED, None, None), 0, _ROWS, with_args=False)),
        "completed": sum(period.outcomes.completed for period in periods),
        "failed": sum(period.outcomes.failed for period in periods),
        "mean_wait": _add_up(period.wait_time for period in periods).mean,
        "mean_run": _add_up(period.run_time for period in periods).mean,
        "charts": _charts(periods),
    }


def _add_up(histograms: Iterable[Histogram]) -> Histogram:
    at_most, counts, sums = zip(*map(structs.astuple, histograms), strict=True)
    return Histogram(tuple(map(sum, zip(*at_most, strict=True))), sum(counts), sum(sums))


def _points(periods: list[Period], joined: int) -> list[_Point]:
    """Group the periods into a chart's points, with `joined` periods in each.

    The last period is not over, so it counts only the seconds that have passed. It is left out while those are too
    few.
    """
    last = periods[-1]
    passed = min(int((datetime.now(UTC) - last.start).total_seconds()), last.seconds)
    current = [structs.replace(last, seconds=passed)] if passed >= _SECONDS_FOR_A_RATE else []
    periods = periods[:-1] + current
    runs = groupby(periods, key=lambda period: period.start.timestamp() // (joined * last.seconds))
    return [list(point) for _, point in runs]


def _rates(points: list[_Point], outcome: str, tone: str, per: int) -> Series:
    values = [
        per * sum(getattr(each.outcomes, outcome) for each in point) / sum(each.seconds for each in point)
        for point in points
    ]
    return Series(outcome, tone, values)


def _spread(points: list[_Point], measure: str, tone: str) -> list[Series]:
    histograms = [_add_up(getattr(each, measure) for each in point) for point in points]
    return [
        Series("95th percentile", "cancelled", [each.quantile(0.95) for each in histograms]),
        Series("median", tone, [each.quantile(0.5) for each in histograms]),
    ]


def _charts(periods: list[Period]) -> dict[str, Chart]:
    fine, coarse = _points(periods, 1), _points(periods, _JOINED_IN_SMALL_CHARTS)
    times = [point[0].start for point in coarse]
    completed = [_rates(fine, "completed", "completed", 1)]
    failures = [_rates(coarse, "retried", "pending", 60), _rates(coarse, "failed", "failed", 60)]
    return {
        "throughput": draw([point[0].start for point in fine], completed, wording.per_second),
        "failures": draw(times, failures, wording.per_minute),
        "wait": draw(times, _spread(coarse, "wait_time", "scheduled"), wording.duration),
        "run": draw(times, _spread(coarse, "run_time", "processing"), wording.duration),
    }
