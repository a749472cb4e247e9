"""Where there is no Service, the pool is every worker on the store."""

import time
from functools import partial
from itertools import starmap

from treadle.app import App
from treadle.client.profiles import read_profiles
from treadle.engines.ops import Blocking, Op
from treadle.model.fleet import WorkerInfo
from treadle.model.stats import TaskStats
from treadle.web.simple import shapes
from treadle.web.simple.tasks import Tasks


def tasks_of_fleet(app: App) -> Tasks:
    tasks = Tasks(app, partial(_pool_stats, app))
    tasks.started = time.monotonic()
    return tasks


def _pool_stats(app: App) -> Op[shapes.PoolStats]:
    slots = sum(each.concurrency for each in (yield from read_profiles(app.client.engine)))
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
