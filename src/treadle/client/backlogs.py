"""Counts the pending jobs that another worker could start, which is what an autoscaler needs to know."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain

from treadle.client.client import Client
from treadle.client.lanes import read_lane_backlogs
from treadle.client.profiles import read_profiles
from treadle.client.reads import read_jobs, store_time
from treadle.client.task_limits import read_limits
from treadle.engines.bounds import piece_by_piece
from treadle.engines.lanes import LaneBacklog, QuotaUse
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Details, Query, Record, split_line
from treadle.model.jobs import State
from treadle.model.operations import Backlog
from treadle.policy.stats import waiting_since
from treadle.policy.throttling import Limit

_OLDEST_LOOKED_AT = 100


def ready_since(created: int, details: Details) -> float:
    """Return when a job's current wait began, in seconds on the store's clock."""
    return waiting_since(created / MICRO, (details.due or 0) / MICRO, details.history)


def room_under(limit: Limit, use: QuotaUse, first: int) -> float:
    """Return how many more jobs a limit lets start now. `first` is the key of the job that is next."""
    if limit.ordered and use.head not in (None, first):
        return 0
    running = 1 if limit.ordered else limit.running or math.inf
    return max(0, min(running - use.running, (limit.starts_and_period()[0] or math.inf) - use.starts))


def read_backlogs(client: Client, queues: Collection[str] | None) -> Op[list[Backlog]]:
    """Return the backlog of each line that has pending jobs, in these queues or in all."""
    engine = client.engine
    tallies, paused_queues = yield from engine.tallies()
    pending = {
        each.line: each.jobs
        for each in sorted(tallies, key=lambda tally: tally.line)
        if each.state is State.PENDING and (queues is None or split_line(each.line)[0] in queues)
    }
    if not pending:
        return []
    lanes = yield from _lanes_by_line(engine, pending)
    paused_lanes = yield from engine.lanes.paused()
    limits_of = yield from read_limits(client, (yield from read_profiles(engine)))
    limits = {line: limits_of(split_line(line)[1]) for line in pending}
    quotas = {each.quota for each in limits.values() if each.limit} | {
        each.quota_of_lane(lane.lane)
        for line, each in limits.items()
        for lane in lanes[line]
        if each.for_lane(lane.lane)
    }
    uses = yield from _read_uses(engine, list(quotas))
    now, promised = (yield from store_time(engine)) / MICRO, defaultdict[str, float](float)

    def take(limit: Limit | None, quota: str, jobs: int, first: int) -> tuple[int, bool]:
        """Return how many of the jobs fit beside those of other lines, and whether the limit has any room at all."""
        if limit is None:
            return jobs, True
        room = room_under(limit, uses[quota], first)
        fitting = int(max(0, min(jobs, room - promised[quota])))
        promised[quota] += fitting
        return fitting, room > 0

    backlogs = []
    for line, own in limits.items():
        queue, task = split_line(line)
        jobs, free = 0, []
        for lane in lanes[line] if queue not in paused_queues else ():
            if lane.lane not in paused_lanes:
                fitting, has_room = take(
                    own.for_lane(lane.lane), own.quota_of_lane(lane.lane), lane.jobs, lane.first
                )
                jobs += fitting
                free += [lane] if has_room else []
        jobs, has_room = take(own.limit, own.quota, jobs, 0)
        oldest = (yield from _oldest(engine, line, free, len(lanes[line]))) if free and has_room else []
        since = min((ready_since(job.created, job.details) for job in oldest), default=now)
        wait = now - since
        if own.batch and pending[line] < own.batch[0]:  # No worker starts a batch while it may still fill up.
            wait -= own.batch[1]
            jobs = jobs if wait >= 0 else 0
        backlogs.append(Backlog(queue, task, jobs, max(0.0, wait)))
    return backlogs


def oldest_by_queue(backlogs: list[Backlog]) -> dict[str, float]:
    waits: dict[str, float] = {}
    for backlog in backlogs:
        waits[backlog.queue] = max(backlog.oldest_wait, waits.get(backlog.queue, 0))
    return waits


def _lanes_by_line(engine: Engine, pending: dict[str, int]) -> Op[dict[str, list[LaneBacklog]]]:
    """Split each line's pending jobs by lane. Those that have none count as the lane "", as they do for limits."""
    lanes = defaultdict[str, list[LaneBacklog]](list)
    for lane in (yield from read_lane_backlogs(engine)):
        lanes[lane.line].append(lane)
    for line, jobs in pending.items():
        rest = jobs - sum(lane.jobs for lane in lanes[line])
        if rest > 0 and (first := (yield from engine.lanes.oldest_without_lane(line))):
            lanes[line].append(LaneBacklog(line, "", rest, first))
    return lanes


def _read_uses(engine: Engine, quotas: list[str]) -> Op[dict[str, QuotaUse]]:
    def read_piece(piece: Sequence[str]) -> Op[tuple[int, list[QuotaUse]]]:
        return len(piece), (yield from engine.lanes.use_of(piece))

    return dict(
        zip(quotas, chain.from_iterable((yield from piece_by_piece(quotas, read_piece))), strict=True)
    )


def _oldest(engine: Engine, line: str, free: list[LaneBacklog], lanes: int) -> Op[list[Record]]:
    """Return the jobs among which is the one that has waited longest, of the `free` ones among a line's `lanes`."""
    oldest = yield from read_jobs(engine, heapq.nsmallest(_OLDEST_LOOKED_AT, (lane.first for lane in free)))
    # A job that was delayed or put back has waited for less than its age, so a younger job may have waited longer.
    if len(free) == lanes and oldest and (oldest[0].details.due or oldest[0].details.history):
        query = Query((State.PENDING,), *split_line(line), descending=False)
        oldest += yield from read_jobs(engine, (yield from engine.select(query, 0, _OLDEST_LOOKED_AT))[0])
    return oldest
