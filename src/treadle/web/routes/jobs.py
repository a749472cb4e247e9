"""Enqueueing, finding, awaiting and changing jobs."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

from msgspec import UNSET, structs
from starlette.requests import Request
from starlette.responses import Response

from treadle.client.changes import change_each, change_matching, why_none_changed
from treadle.client.client import Order, make_query
from treadle.engines.ops import arun
from treadle.engines.records import MAX_BATCH_JOBS, Action, Sort
from treadle.model import errors
from treadle.model.fleet import LogLine
from treadle.model.jobs import JobInfo, Page, State
from treadle.model.operations import Holdup
from treadle.tasks.calls import Call
from treadle.tasks.sending import store_all
from treadle.web.replies import changed_unless, json_response, nothing_changed
from treadle.web.routing import Routes
from treadle.web.schemas import (
    Changed,
    Count,
    Enqueued,
    Limit,
    Name,
    NewJob,
    NewJobs,
    Result,
    Retrial,
    Selection,
    Signal,
    Stack,
    Wait,
)
from treadle.web.site import Site

routes = Routes("Jobs")

_WAIT_SLICE = 0.5  # how soon a wait notices that its caller has gone, or that the server is stopping


async def prepare(site: Site, job: NewJob) -> Call[Any]:
    """Check a job that a caller has described, and return it as a prepared call."""
    options = {name: value for name, value in structs.asdict(job).items() if value is not None}
    task = await site.catalog.atask(options.pop("task"))
    args, kwargs = options.pop("args"), options.pop("kwargs")
    if job.after:
        try:
            options["after"] = [await site.app.ajob(each) for each in job.after]
        except errors.JobNotFound as error:
            raise errors.InvalidOption(f"after: {error}") from None
    return (task.using(**options) if options else task).prepare(*args, **kwargs)


async def wait_in_slices(
    site: Site, request: Request, timeout: float, wait: Callable[[float], Awaitable[Response]]
) -> Response | None:
    """Call `wait` with short timeouts until it gives an answer rather than ResultTimeout.

    Returns None after `timeout`, or sooner if the caller leaves or the server stops.
    """
    deadline = time.monotonic() + timeout
    while True:
        with suppress(errors.ResultTimeout):
            return await wait(min(max(0, deadline - time.monotonic()), _WAIT_SLICE))
        if time.monotonic() >= deadline or site.closing or await request.is_disconnected():
            return None


@routes.post("/api/v1/jobs")
async def enqueue(site: Site, body: NewJob) -> Enqueued:
    """Enqueue a job. Its arguments are checked and converted by the task's annotations."""
    job = await (await prepare(site, body)).aenqueue()
    return Enqueued(job.id, job.created)


@routes.post("/api/v1/bulk/enqueue")
async def enqueue_many(site: Site, body: NewJobs) -> list[Enqueued]:
    """Enqueue up to 10,000 jobs. All are checked before any is stored."""
    calls = []
    for index, each in enumerate(body.jobs):
        try:
            calls.append(await prepare(site, each))
        except errors.TreadleError as error:
            raise type(error)(f"jobs[{index}]: {error}") from None
    jobs = await arun(store_all(site.app.client, ((call.placement, call.body) for call in calls)))
    return [Enqueued(job.id, job.created) for job in jobs]


@routes.get("/api/v1/search")
async def search_jobs(
    site: Site,
    state: list[State] = [],
    task: Name | None = None,
    queue: Name | None = None,
    tag: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
    sort: Sort = "created",
    order: Order = "desc",
    with_args: bool = True,
) -> Page[JobInfo]:
    """List the jobs that match, newest first unless told otherwise. `with_args=false` leaves out results too."""
    query = make_query(state or None, task, queue, sort, order, tag=tag)
    return await arun(site.app.client.page(query, offset, limit, with_args=with_args))


@routes.get("/api/v1/ended")
async def list_ended(site: Site, id: list[Name]) -> list[str]:
    """List those of up to 1,000 jobs that have completed, failed, been cancelled or are gone."""
    if len(id) > MAX_BATCH_JOBS:
        raise errors.InvalidOption(f"Ask about at most {MAX_BATCH_JOBS:,} jobs at once, not {len(id):,}.")
    return await arun(site.app.client.ended_among(id))


@routes.get("/api/v1/jobs/{id}")
async def get_job(site: Site, id: Name) -> JobInfo:
    """Show a job."""
    return await (await site.app.ajob(id)).ainfo()


@routes.get("/api/v1/jobs/{id}/result")
async def wait_for_result(
    site: Site, request: Request, id: Name, timeout: Wait = 0
) -> Annotated[Response, Result, 202]:
    """Wait up to `timeout` seconds for a job to end. The status is 202 if it has not."""
    job = await site.app.ajob(id)

    async def completed(seconds: float) -> Response:
        return json_response(Result(id, State.COMPLETED, await job.aresult(seconds), None, None))

    with suppress(errors.JobFailed, errors.JobCancelled):
        if timeout and (answer := await wait_in_slices(site, request, timeout, completed)):
            return answer
    info = await job.ainfo()
    result = Result(id, info.state, info.result, info.error, info.traceback)
    return json_response(result, 200 if info.state.finished else 202)


@routes.get("/api/v1/jobs/{id}/holdup")
async def get_holdup(site: Site, id: Name) -> Holdup | None:
    """Say what keeps a job from running. It is null if the job is running or has finished."""
    return await (await site.app.ajob(id)).aholdup()


@routes.get("/api/v1/jobs/{id}/workflow")
async def get_workflow(site: Site, id: Name, limit: Limit = 200) -> list[JobInfo]:
    """List the nearest jobs that are connected to a job, oldest first and without their arguments."""
    return await (await site.app.ajob(id)).aworkflow(limit)


@routes.get("/api/v1/jobs/{id}/logs")
async def get_job_logs(site: Site, id: Name) -> list[LogLine]:
    """Give what a job logged."""
    return await (await site.app.ajob(id)).alogs()


@routes.get("/api/v1/jobs/{id}/stack")
async def get_job_stack(site: Site, id: Name) -> Stack:
    """Ask a running job's worker where the job is. The status is 409 if it is not running, and 504 with no answer."""
    return Stack(await (await site.app.ajob(id)).astack())


@routes.post("/api/v1/jobs/{id}/signal")
async def signal_job(site: Site, id: Name, body: Signal) -> Annotated[Response, Changed]:
    """Send a job a value, which is kept until the job asks for it. A job that has finished is sent nothing."""
    sent = await (await site.app.ajob(id)).asignal(body.name, body.value)
    return changed_unless(int(sent), "The job has finished, so the signal was not sent.")


async def _change_one(site: Site, action: Action, job_id: str) -> Response:
    key = (await site.app.ajob(job_id)).key
    reasons = await arun(change_each(site.app.client, action, {key: None}))
    return nothing_changed(reasons[key]) if reasons else json_response(Changed(1))


async def _change_all(site: Site, action: Action, selection: Selection) -> Response:
    if selection.state is UNSET and selection.tag is None:
        raise errors.InvalidOption("Say which jobs to change, with `state` or `tag`.")
    state = None if selection.state is UNSET else selection.state
    query = make_query(state, selection.task, selection.queue, tag=selection.tag)
    if changed := await arun(change_matching(site.app.client, action, query, None)):
        return json_response(Changed(changed))
    return nothing_changed(await arun(why_none_changed(site.app.client, action, query)))


@routes.post("/api/v1/jobs/{id}/cancel")
async def cancel_job(site: Site, id: Name) -> Annotated[Response, Changed]:
    """Cancel a job, and tell it to stop if it is running."""
    return await _change_one(site, "cancel", id)


@routes.post("/api/v1/jobs/{id}/retry")
async def retry_job(site: Site, id: Name) -> Annotated[Response, Changed]:
    """Run a failed, cancelled or scheduled job now, and retry the jobs that block it."""
    return await _change_one(site, "retry", id)


@routes.delete("/api/v1/jobs/{id}")
async def delete_job(site: Site, id: Name) -> Annotated[Response, Changed]:
    """Delete a job, and tell it to stop if it is running."""
    return await _change_one(site, "delete", id)


@routes.post("/api/v1/bulk/cancel")
async def cancel_jobs(site: Site, body: Selection) -> Annotated[Response, Changed]:
    """Cancel every job that matches."""
    return await _change_all(site, "cancel", body)


@routes.post("/api/v1/bulk/retry")
async def retry_jobs(site: Site, body: Retrial) -> Annotated[Response, Changed]:
    """Retry every job that matches."""
    return await _change_all(site, "retry", body)


@routes.post("/api/v1/bulk/delete")
async def delete_jobs(site: Site, body: Selection) -> Annotated[Response, Changed]:
    """Delete every job that matches."""
    return await _change_all(site, "delete", body)


@routes.get("/api/v1/tasks")
async def list_task_names(site: Site) -> list[str]:
    """List the tasks that can be enqueued."""
    return await site.catalog.anames()
