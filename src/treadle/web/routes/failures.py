"""The routes for failed jobs, grouped by their cause."""

from treadle.client.failures import FailureGroup
from treadle.model.jobs import JobInfo, Page
from treadle.model.operations import FailureInfo
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Count, Limit, Name
from treadle.web.site import Site

routes = Routes("Failures")


@routes.get("/api/v1/failures")
async def list_failures(site: Site, task: Name | None = None, limit: Limit = 100) -> list[FailureInfo]:
    """List the groups of failed jobs, the largest first."""
    return list(map(FailureGroup.info, await site.app.afailures(task, limit)))


@routes.get("/api/v1/failures/{id}")
async def get_failure(site: Site, id: Name) -> FailureInfo:
    """Describe one group of failed jobs."""
    return (await site.app.afailure(id)).info()


@routes.get("/api/v1/failures/{id}/jobs")
async def list_failed_jobs(site: Site, id: Name, limit: Limit = 100, offset: Count = 0) -> Page[JobInfo]:
    """List a group's jobs, starting with the one that failed last."""
    return await (await site.app.afailure(id)).ajobs(limit, offset)


@routes.post("/api/v1/failures/{id}/retry")
async def retry_failure(site: Site, id: Name) -> Changed:
    """Run a group's jobs again."""
    return Changed(await (await site.app.afailure(id)).aretry())


@routes.delete("/api/v1/failures/{id}")
async def delete_failure(site: Site, id: Name) -> Changed:
    """Delete a group's jobs."""
    return Changed(await (await site.app.afailure(id)).adelete())
