"""Reads the statistics that all workers add to."""

from collections.abc import Iterable

from treadle.client.client import Client
from treadle.client.info import moment
from treadle.client.reads import read_jobs, store_time
from treadle.engines.ops import Op, twins
from treadle.engines.records import MICRO, Details, Query, Record, split_line
from treadle.model import limits
from treadle.model.jobs import State
from treadle.model.limits import Duration
from treadle.model.stats import Period, TaskStats
from treadle.policy.stats import EMPTY, SPANS, TOTALS, read_row, waiting_since

_OLDEST_LOOKED_AT = 100


def ready_since(created: int, details: Details) -> float:
    """Return when a job's current wait began, in seconds on the store's clock."""
    return waiting_since(created / MICRO, (details.due or 0) / MICRO, details.history)


class Stats:
    """Statistics of jobs across all workers, about a second behind. It is `app.stats`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def _totals(self) -> Op[list[TaskStats]]:
        """Return the outcomes, run times and wait times so far, by queue and task. They outlive the jobs."""
        _, rows = yield from self._client.engine.counters.read(TOTALS)
        named = sorted((*split_line(line), row) for line, row in rows.items())
        return [TaskStats(queue, task, *read_row(row)) for queue, task, row in named]

    def _history(self, span: Duration = 900) -> Op[list[Period]]:
        """Return the statistics of all tasks together over the last `span`, which is at most a day.

        The periods come oldest first, with no gaps, and the last one is still filling.
        Periods last 5 s for a span of up to 15 minutes, 30 s up to an hour, and 5 minutes beyond.
        """
        wanted = limits.seconds("span", span, positive=True)
        step = next((step for step, kept in SPANS.items() if wanted <= kept), None)
        if step is None:
            raise limits.refuse("span", "at most a day", span)
        now, rows = yield from self._client.engine.counters.read(str(step))
        last, idle = now // MICRO // step * step, read_row(EMPTY)
        return [
            Period(moment(start), step, *(read_row(row) if (row := rows.get(str(start))) else idle))
            for start in reversed(range(last, int(last - wanted), -step))
        ]

    def _oldest_waits(self, queues: Iterable[str] | None = None) -> Op[dict[str, float]]:
        """Return, by queue, the longest time in seconds that a pending job has been ready to run.

        It covers `queues`, or else all queues, and leaves out those that have no pending job.
        """
        engine, named = self._client.engine, limits.queue_names(queues)
        if named is None:
            tallies, _ = yield from engine.tallies()
            named = sorted({split_line(each.line)[0] for each in tallies if each.state is State.PENDING})
        since = {}
        for queue in named:
            oldest = yield from self._first_pending(queue, 1)
            # A job that was delayed or put back has waited for less than its age, so a younger job may have
            # waited longer.
            if oldest and (oldest[0].details.due or oldest[0].details.history):
                oldest = yield from self._first_pending(queue, _OLDEST_LOOKED_AT)
            if oldest:
                since[queue] = min(ready_since(job.created, job.details) for job in oldest)
        now = yield from store_time(engine)
        return {queue: max(0.0, now / MICRO - start) for queue, start in since.items()}

    def _first_pending(self, queue: str, count: int) -> Op[list[Record]]:
        engine = self._client.engine
        keys, _ = yield from engine.select(Query((State.PENDING,), queue, descending=False), 0, count)
        return (yield from read_jobs(engine, keys))

    totals, atotals = twins(_totals)
    history, ahistory = twins(_history)
    oldest_waits, aoldest_waits = twins(_oldest_waits)
