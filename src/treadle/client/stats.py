"""Reads the statistics that all workers add to."""

from collections.abc import Iterable

from treadle.client.backlogs import oldest_by_queue, read_backlogs
from treadle.client.client import Client
from treadle.client.info import moment
from treadle.engines.ops import Op, twins
from treadle.engines.records import MICRO, split_line
from treadle.model import limits
from treadle.model.limits import Duration
from treadle.model.operations import Backlog
from treadle.model.stats import Period, TaskStats
from treadle.policy.stats import CRASHES, EMPTY, LOST_WORKERS, SPANS, TIMEOUTS, TOTALS, read_row


class Stats:
    """Statistics of jobs across all workers, about a second behind. It is `app.stats`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def _totals(self) -> Op[list[TaskStats]]:
        """Return the outcomes, run times and wait times so far, by queue and task. They outlive the jobs."""
        _, rows = yield from self._client.engine.counters.read(TOTALS)
        timeouts, crashes = (yield from self._counts(TIMEOUTS)), (yield from self._counts(CRASHES))
        return [
            TaskStats(queue, task, *read_row(rows[line]), timeouts.get(line, 0), crashes.get(line, 0))
            for line in sorted(rows)
            for queue, task in [split_line(line)]
        ]

    def _lost_workers(self) -> Op[int]:
        """Return how many worker processes have crashed, been killed or lost their lease so far."""
        return (yield from self._counts(LOST_WORKERS)).get(LOST_WORKERS, 0)

    def _counts(self, table: str) -> Op[dict[str, int]]:
        _, rows = yield from self._client.engine.counters.read(table)
        return {name: int(row[0]) for name, row in rows.items()}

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

    def _backlogs(self, queues: Iterable[str] | None = None) -> Op[list[Backlog]]:
        """Return, by queue and task, the pending jobs that another worker could start. It covers `queues`, or all."""
        return read_backlogs(self._client, limits.queue_names(queues))

    def _oldest_waits(self, queues: Iterable[str] | None = None) -> Op[dict[str, float]]:
        """Return, by queue, the longest time in seconds that a job which another worker could start has been ready.

        It covers `queues`, or else all queues, and leaves out those that have no pending job.
        """
        return oldest_by_queue((yield from self._backlogs(queues)))

    backlogs, abacklogs = twins(_backlogs)
    lost_workers, alost_workers = twins(_lost_workers)
    totals, atotals = twins(_totals)
    history, ahistory = twins(_history)
    oldest_waits, aoldest_waits = twins(_oldest_waits)
