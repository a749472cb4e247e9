"""Watching the fleet and commanding it. The two listings have dataminer's envelope and fields."""

import time
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

from treadle.client.client import make_query
from treadle.engines.ops import arun
from treadle.model.fleet import LogLine, RunningJob, Sample, WorkerInfo, WorkerStatus
from treadle.model.jobs import JobInfo, State
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Commanded, Count, Limit, Name, Scale
from treadle.web.site import Site

T = TypeVar("T")

routes = Routes("Workers")


class Envelope(Struct, Generic[T], rename="pascal"):
    """`Total` counts all that match, on this page or not."""

    result: list[T]
    total: int
    status_code: int = 200
    message: str = "OK"


class Memory(Struct):
    rss: int


class WorkerRecord(Struct, rename="camel", kw_only=True):
    """Times are epoch milliseconds, `uptime` is seconds, and `rate` is completed jobs a second."""

    id: str = field(name="_id")
    name: str
    status: WorkerStatus
    is_stopped: bool
    start_time: int
    stop_time: int | None
    last_ping: int
    pid: int
    hostname: str
    memory: Memory
    uptime: float
    group: str | None
    queues: list[str] | None
    processes: int
    concurrency: int
    jobs: list[RunningJob]
    rate: float
    history: list[Sample]


class JobRecord(Struct, rename="camel", kw_only=True):
    """`type` is the task, `progress` a percentage, and times are milliseconds."""

    id: str
    type: str
    queue: str
    progress: int
    start_time: int | None
    total_time: int
    done: bool
    state: State


def _millis(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _worker_record(worker: WorkerInfo) -> WorkerRecord:
    return WorkerRecord(
        id=worker.id,
        name=worker.name,
        status=worker.status,
        is_stopped=not worker.status.live,
        start_time=_millis(worker.started_at),
        stop_time=_millis(worker.stopped_at) if worker.stopped_at else None,
        last_ping=_millis(worker.reported_at),
        pid=worker.pid,
        hostname=worker.host,
        memory=Memory(worker.memory),
        uptime=worker.uptime,
        group=worker.group,
        queues=worker.queues,
        processes=len(worker.processes),
        concurrency=worker.concurrency,
        jobs=worker.jobs,
        rate=worker.rate,
        history=worker.history,
    )


def _percent(job: JobInfo) -> int:
    if job.state is State.COMPLETED:
        return 100
    if not job.progress or not job.progress.total:
        return 0
    return int(max(0, min(100, 100 * job.progress.done / job.progress.total)))


def _job_record(job: JobInfo) -> JobRecord:
    start = _millis(job.started_at) if job.started_at else None
    ended = job.finished_at or (job.history[-1].finished_at if job.history else None)
    end = _millis(ended) if ended and job.state is not State.PROCESSING else int(time.time() * 1000)
    return JobRecord(
        id=job.id,
        type=job.task,
        queue=job.queue,
        progress=_percent(job),
        start_time=start,
        total_time=0 if start is None else max(0, end - start),
        done=job.state.finished,
        state=job.state,
    )


@routes.get("/api/v1/jobs")
async def list_job_progress(
    site: Site,
    state: list[State] = [],  # noqa: B006
    task: Name | None = None,
    queue: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
) -> Envelope[JobRecord]:
    """List jobs with their progress, newest first."""
    page = await arun(
        site.app.client.page(make_query(state or None, task, queue), offset, limit, with_args=False)
    )
    return Envelope(list(map(_job_record, page)), page.total)


@routes.get("/api/v1/workers")
async def list_workers(site: Site) -> Envelope[WorkerRecord]:
    """List the workers that are live, registered or just dead."""
    workers = await site.app.aworkers()
    return Envelope(list(map(_worker_record, workers)), len(workers))


@routes.get("/api/v1/fleet")
async def describe_fleet(site: Site) -> list[WorkerInfo]:
    """List the same workers as the Python API does, each with its processes."""
    return await site.app.aworkers()


@routes.get("/api/v1/workers/{id}")
async def get_worker(site: Site, id: Name) -> WorkerInfo:
    """Show a worker and each of its processes."""
    return await site.app.fleet.aworker(id)


@routes.delete("/api/v1/workers/{id}")
async def unregister_worker(site: Site, id: Name) -> Changed:
    """Forget a stopped or dead worker."""
    await site.app.fleet.aunregister(id)
    return Changed(1)


@routes.get("/api/v1/workers/{id}/logs")
async def get_worker_logs(site: Site, id: Name) -> list[LogLine]:
    """Give what a worker and its jobs last logged."""
    return await site.app.fleet.alogs(id)


@routes.post("/api/v1/workers/{id}/stop")
async def stop_worker(site: Site, id: Name) -> Commanded:
    """Stop a worker. Running jobs get their grace period."""
    return Commanded(await site.app.fleet.astop(id))


@routes.post("/api/v1/workers/{id}/restart")
async def restart_worker(site: Site, id: Name) -> Commanded:
    """Replace a worker's processes with new ones."""
    return Commanded(await site.app.fleet.arestart(id))


@routes.post("/api/v1/workers/{id}/scale")
async def scale_worker(site: Site, id: Name, body: Scale) -> Commanded:
    """Set a worker's number of processes, the jobs that each runs at once, or both."""
    return Commanded(await site.app.fleet.ascale(id, processes=body.processes, concurrency=body.concurrency))


@routes.post("/api/v1/groups/{name}/stop")
async def stop_group(site: Site, name: Name) -> Commanded:
    """Stop every worker of a group."""
    return Commanded(await site.app.fleet.astop(group=name))


@routes.post("/api/v1/groups/{name}/restart")
async def restart_group(site: Site, name: Name) -> Commanded:
    """Restart every worker of a group."""
    return Commanded(await site.app.fleet.arestart(group=name))


@routes.post("/api/v1/groups/{name}/scale")
async def scale_group(site: Site, name: Name, body: Scale) -> Commanded:
    """Scale every worker of a group."""
    return Commanded(
        await site.app.fleet.ascale(group=name, processes=body.processes, concurrency=body.concurrency)
    )
