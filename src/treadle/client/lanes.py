"""Lanes: their backlogs, and pausing one."""

from collections import Counter, defaultdict

from treadle.client.client import Client
from treadle.client.info import moment_of
from treadle.engines.lanes import LaneBacklog
from treadle.engines.ops import Op, twins
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_JOBS, MICRO, split_line
from treadle.model import limits
from treadle.model.limits import Duration
from treadle.model.operations import LaneInfo


class Lane:
    """The jobs of every task and queue that share a lane, such as one tenant's. `app.lane(name)` returns one.

    Its `name` attribute is the lane's name, as text.
    """

    def __init__(self, client: Client, name: str | int) -> None:
        self._client = client
        self.name = limits.label("lane", name)

    def __repr__(self) -> str:
        return f"<Lane {self.name}>"

    def _info(self) -> Op[LaneInfo]:
        """Return the lane's backlog and whether it is paused. A lane that has never been used is empty."""
        found = (lane for lane in (yield from list_lanes(self._client)) if lane.name == self.name)
        return next(found, LaneInfo(self.name, 0, {}, False, None))

    def _pause(self, duration: Duration | None = None) -> Op[None]:
        """Stop workers from starting this lane's jobs, for `duration` or else until `resume`.

        Running jobs finish, and new ones can be enqueued. A pause that is in force is never made shorter.
        """
        seconds = None if duration is None else limits.seconds("duration", duration, positive=True)
        return self._client.engine.lanes.pause(self.name, None if seconds is None else round(seconds * MICRO))

    def _resume(self) -> Op[None]:
        """Let workers start this lane's jobs again after `pause`."""
        return self._client.engine.lanes.resume(self.name)

    info, ainfo = twins(_info)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)


def read_lane_backlogs(engine: Engine) -> Op[list[LaneBacklog]]:
    """Return each lane of each line that has pending jobs."""
    found = page = yield from engine.lanes.backlogs(None)
    while len(page) == MAX_BATCH_JOBS:
        page = yield from engine.lanes.backlogs(page[-1])
        found += page
    return found


def list_lanes(client: Client, queue: str | None = None, task: str | None = None) -> Op[list[LaneInfo]]:
    """Return the lanes that have pending jobs, the largest first. Without a filter, paused ones count even if empty."""
    yield from client.catch_up()
    paused = yield from client.engine.lanes.paused()
    lanes = defaultdict(Counter[str], {} if queue or task else {name: Counter[str]() for name in paused})
    for backlog in (yield from read_lane_backlogs(client.engine)):
        its_queue, its_task = split_line(backlog.line)
        if queue in (None, its_queue) and task in (None, its_task):
            lanes[backlog.lane][its_task] += backlog.jobs
    infos = (
        LaneInfo(name, tasks.total(), dict(tasks), name in paused, moment_of(paused.get(name)))
        for name, tasks in lanes.items()
    )
    return sorted(infos, key=lambda lane: (-lane.pending, lane.name))
