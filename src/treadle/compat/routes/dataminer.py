"""The routes that list workers and jobs with dataminer's envelope and field names."""

import time
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

from treadle.client.client import make_query
from treadle.engines.ops import arun
from treadle.model.fleet import RunningJob, Sample, WorkerInfo, WorkerStatus
from treadle.model.jobs import JobInfo, State
from treadle.web.routing import Routes
from treadle.web.schemas import Count, Limit, Name
from treadle.web.site import Site

T = TypeVar("T")

routes = Routes("In dataminer's shapes")


class Envelope(Struct, Generic[T], rename="pascal"):
    """A page of a listing. `Total` counts everything that matches, on this page or not."""

    result: list[T]
    total: int
    status_code: int = 200
    message: str = "OK"


class Memory(Struct):
    rss: int


class WorkerRecord(Struct, rename="camel", kw_only=True):
    """A worker. Times are epoch milliseconds, `uptime` is in seconds, and `rate` is completed jobs a second."""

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
    """A job. `type` is its task, `progress` is a percentage, and times are in milliseconds."""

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
    state: list[State] = [],
    task: Name | None = None,
    queue: Name | None = None,
    limit: Limit = 100,
    offset: Count = 0,
) -> Envelope[JobRecord]:
    """List the running jobs, or those in `state`, with their progress, newest first."""
    query = make_query(state or State.PROCESSING, task, queue)
    page = await arun(site.app.client.page(query, offset, limit, with_args=False))
    return Envelope(list(map(_job_record, page)), page.total)


@routes.get("/api/v1/workers")
async def list_workers(site: Site) -> Envelope[WorkerRecord]:
    """List the workers that are live, were started with an id, or have just died."""
    workers = await site.app.aworkers()
    return Envelope(list(map(_worker_record, workers)), len(workers))
