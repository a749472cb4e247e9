"""`app.stats`: outcomes, run times and wait times, across all workers."""

from treadle.model.operations import Backlog
from treadle.model.stats import Period, TaskStats
from treadle.web.routing import Routes
from treadle.web.schemas import Name, Seconds
from treadle.web.site import Site

routes = Routes("Statistics")


@routes.get("/api/v1/stats/totals")
async def get_totals(site: Site) -> list[TaskStats]:
    """Give the outcomes and times so far, by queue and task."""
    return await site.app.stats.atotals()


@routes.get("/api/v1/stats/history")
async def get_history(site: Site, span: Seconds = 900) -> list[Period]:
    """Give the outcomes and times of all tasks together, period by period, over up to a day."""
    return await site.app.stats.ahistory(span)


@routes.get("/api/v1/stats/oldest-waits")
async def get_oldest_waits(site: Site, queue: list[Name] = []) -> dict[str, float]:
    """Give, by queue, the seconds that the longest waiting job of its backlog has been ready."""
    return await site.app.stats.aoldest_waits(queue or None)


@routes.get("/api/v1/stats/backlogs")
async def get_backlogs(site: Site, queue: list[Name] = []) -> list[Backlog]:
    """Count, by queue and task, the pending jobs that another worker could start."""
    return await site.app.stats.abacklogs(queue or None)
