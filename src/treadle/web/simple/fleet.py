"""Where there is no Service, the pool is every worker on the store."""

import time
from functools import partial
from itertools import starmap

import msgspec

from treadle.app import App
from treadle.engines.ops import Blocking, Op
from treadle.model.fleet import WorkerInfo
from treadle.model.stats import TaskStats
from treadle.model.workers import Profile
from treadle.web.simple import shapes
from treadle.web.simple.tasks import Tasks


def tasks_of_fleet(app: App) -> Tasks:
    tasks = Tasks(app, partial(_pool_stats, app))
    tasks.started = time.monotonic()
    return tasks


def _pool_stats(app: App) -> Op[shapes.PoolStats]:
    live = [
        each for each in (yield from app.client.engine.sessions()) if each.lease_left >= 0 and each.profile
    ]
    slots = sum(msgspec.json.decode(each.profile, type=Profile).concurrency for each in live)
    totals: list[TaskStats] = yield Blocking(app.stats.totals)
    processed = sum(each.outcomes.completed for each in totals)
    failed = sum(each.outcomes.retried + each.outcomes.failed for each in totals)
    fleet: list[WorkerInfo] = yield Blocking(app.workers)
    return shapes.pool_stats(slots, slots, processed, failed, list(starmap(_describe, enumerate(fleet))))


def _describe(number: int, worker: WorkerInfo) -> shapes.WorkerStats:
    current = next((job.id for job in worker.jobs), None)
    return shapes.worker_stats(
        number, worker.status.live, current, worker.completed, worker.failed, worker.uptime
    )
