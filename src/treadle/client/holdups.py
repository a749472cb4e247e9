"""Works out what keeps a job from running."""

from treadle.client.backlogs import room_under
from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.info import describe_job, moment_of
from treadle.client.profiles import Profile, read_profiles
from treadle.client.reads import read_jobs, store_time
from treadle.client.task_limits import read_limits
from treadle.engines.ops import Op
from treadle.engines.records import MICRO, TAG_END, Query, Record, split_line
from treadle.model.jobs import State
from treadle.model.operations import Holdup
from treadle.policy.throttling import TaskLimits


def holdup_of(client: Client, job: Record) -> Op[Holdup | None]:
    """Return the first thing that holds the job, or None if it is running or has finished."""
    if job.state is State.WAITING:
        return (yield from _wait_for_other_jobs(client, job))
    if job.state is State.SCHEDULED and (job.details.due or 0) > (yield from store_time(client.engine)):
        return _wait_for_time(job)
    # A job that is due stays scheduled until a worker looks.
    if job.state not in (State.SCHEDULED, State.PENDING):
        return None
    everyone = yield from read_profiles(client.engine)
    workers = [worker for worker in everyone if worker.serves(*split_line(job.line))]
    limits = (yield from read_limits(client, workers))(split_line(job.line)[1])
    return (
        (yield from _pause(client, job))
        or (None if workers else _no_worker(job, everyone))
        or (yield from _limit(client, job, limits))
        or (yield from _batch(client, job, limits))
        or (yield from _turn(client, job, workers))
    )


def _wait_for_other_jobs(client: Client, job: Record) -> Op[Holdup]:
    unmet = (yield from client.engine.unmet(job.key)) if job.details.after else []
    for parent in (yield from read_jobs(client.engine, unmet[:1])):
        name, others = id_of(parent.key, parent.details.alias), len(unmet) - 1
        text = f"It waits for the job {name} of {split_line(parent.line)[1]}, which is {parent.state}"
        return Holdup("dependency", f"{text}, and for {others:,} more." if others else f"{text}.", name)
    if job.details.unique is None:
        return Holdup("dependency", "The jobs before it have ended, and it waits for a worker to notice.")
    task, key, *_ = job.details.unique.split("\t")
    if task == TAG_END:
        return Holdup("dependency", f"It waits for the jobs with the tag {key!r}.", key)
    return Holdup("unique", "Another job with its unique key is pending or running.", key)


def _wait_for_time(job: Record) -> Holdup:
    info = describe_job(job)
    if awaited := info.waiting_for:
        text = f"It waits for {' and '.join(map(str, awaited))}."
        return Holdup(awaited[0].kind, text, awaited[0].name, info.scheduled_for)
    text = "It waits for its next attempt." if info.attempts else "It is not due yet."
    return Holdup("time", text, until=info.scheduled_for)


def _pause(client: Client, job: Record) -> Op[Holdup | None]:
    queue, lane = split_line(job.line)[0], job.details.lane
    if queue in (yield from client.engine.tallies())[1]:
        return Holdup("queue_paused", f"Its queue {queue!r} is paused.", queue)
    if lane and lane in (paused := (yield from client.engine.lanes.paused())):
        return Holdup("lane_paused", f"Its lane {lane!r} is paused.", lane, moment_of(paused[lane]))
    return None


def _no_worker(job: Record, everyone: list[Profile]) -> Holdup:
    queue, task = split_line(job.line)
    if not everyone:
        return Holdup("no_worker", "No worker is running.")
    if any(task in worker.tasks for worker in everyone):
        return Holdup("no_worker", f"No worker that has the task {task} serves the queue {queue!r}.", queue)
    return Holdup("no_worker", f"No worker has the task {task}.", task)


def _limit(client: Client, job: Record, limits: TaskLimits) -> Op[Holdup | None]:
    lane = job.details.lane
    for limit, quota, whose in (
        (limits.for_lane(lane), limits.quota_of_lane(lane), f" for the lane {lane!r}" if lane else ""),
        (limits.limit, limits.quota, ""),
    ):
        if limit is None:
            continue
        (use,) = yield from client.engine.lanes.use_of([quota])
        for head in (
            yield from read_jobs(client.engine, [use.head] if use.head and use.head != job.key else [])
        ):
            name = id_of(head.key, head.details.alias)
            return Holdup(
                "dependency", f"Its lane is ordered, and the job {name} before it is {head.state}.", name
            )
        if not room_under(limit, use, job.key):
            name = limits.name_of(limit)
            return Holdup("limit", f"The limit of {name}{whose} is used up: {limit}.", name)
    return None


def _batch(client: Client, job: Record, limits: TaskLimits) -> Op[Holdup | None]:
    if limits.batch is None:
        return None
    size, every = limits.batch
    query = Query((State.PENDING,), *split_line(job.line), descending=False)
    keys, items = yield from client.engine.select(query, 0, 1)
    for oldest in (yield from read_jobs(client.engine, keys if items < size else [])):
        due = oldest.created + round(every * MICRO)
        if due > (yield from store_time(client.engine)):
            text = f"It waits for its batch to fill, which has {items:,} of {size:,} items."
            return Holdup("batch", text, limits.task, moment_of(due))
    return None


def _turn(client: Client, job: Record, workers: list[Profile]) -> Op[Holdup]:
    queue = split_line(job.line)[0]
    pending, slots = (
        (yield from client.counts(queue))[State.PENDING],
        sum(each.concurrency for each in workers),
    )
    text = f"It waits for its turn. Pending jobs in its queue: {pending:,}. Slots that can run it: {slots:,}."
    return Holdup("turn", text, queue)
