"""What a worker asks the store for: which tasks, under which limits, and from which queue on."""

import os
import socket
import time
from collections.abc import Iterable

from treadle.client.timetable import ScheduleSpec
from treadle.engines.records import Demand, Gate, Reply, split_line
from treadle.model.workers import Profile
from treadle.tasks.gates import describe_limits, gate_of
from treadle.tasks.registry import Definition, Registry
from treadle.worker.execution.host import Host
from treadle.worker.execution.inputs import GATHER_TASK
from treadle.worker.execution.rates import Margins
from treadle.worker.execution.slots import Slots


class Demands:
    """Makes the demand of each exchange.

    Queues take turns: each claim starts after the queue that was served last. One claim looks at only so many queues,
    so a round of them all may take several claims.
    """

    def __init__(
        self, registry: Registry, queues: list[str] | None, slots: Slots, host: Host, margins: Margins
    ) -> None:
        self.tasks: dict[str, Definition] = {}
        self.schedules: dict[str, ScheduleSpec] = {}  # as the last profile gave them
        self._registry = registry
        self._queues = queues
        self._slots = slots
        self._host = host
        self._margins = margins
        self._started = time.time()
        self._declared: dict[str, Definition] | None = None
        self._names: list[str] = []
        self._gates: dict[str, Gate] = {}
        self._after_queue = ""
        self._round_ends_at: str | None = None  # set while a round is part done
        self._new_work_during_round = False

    def covers(self, line: str) -> bool:
        """Whether the worker would claim a job of this line. Any thread may ask."""
        queue, task = split_line(line)
        return task in self.tasks and queue in (self._queues or (queue,))

    def follow_registry(self) -> bool:
        """Start to claim the app's current tasks. Returns whether they have changed since the last call."""
        if (declared := self._registry.tasks) is self._declared:
            return False
        self._declared, self.tasks = declared, declared | {GATHER_TASK.name: GATHER_TASK}
        for task in self.tasks.values():
            self._margins.declare(task)
        self._names, self._gates = list(self.tasks), self._gates_of(self.tasks)
        return True

    def next(self, jobs: int, *, new_work: bool) -> Demand:
        """Make a demand for this many jobs. `new_work` says that jobs may have become ready since the last claim."""
        if changed := self._margins.take_changes():
            self._gates = self._gates | self._gates_of(changed & self.tasks.keys())
        self._new_work_during_round = self._round_ends_at is not None and (
            self._new_work_during_round or new_work
        )
        at_limit = self._slots.tasks_at_wait_limit()
        tasks = [name for name in self._names if name not in at_limit] if at_limit else self._names
        can_start = max(0, self._slots.free - len(self._slots.ready))
        return Demand(
            jobs, can_start, tasks, self._gates, self._queues, self._after_queue, self._round_ends_at
        )

    def note_reply(self, demand: Demand, reply: Reply) -> bool:
        """Move the round of queues on. Returns whether another claim, made at once, might get more jobs."""
        if reply.claims:
            self._after_queue, self._round_ends_at = split_line(reply.claims.lines[-1])[0], None
            may_have_ended_early = bool(demand.gates) or reply.cut or reply.stopped_after is not None
            return (
                len(reply.claims.keys) >= demand.jobs
                or may_have_ended_early
                or demand.until_queue is not None
            )
        if reply.stopped_after is not None:
            self._round_ends_at = self._after_queue if self._round_ends_at is None else self._round_ends_at
            self._after_queue = reply.stopped_after
            return True
        if demand.jobs and self._round_ends_at is not None:
            self._after_queue, self._round_ends_at = self._round_ends_at, None
            return self._new_work_during_round  # It may be in a queue that the round had passed.
        return not demand.jobs

    def profile(self, *, afresh: bool) -> Profile:
        """Describe this worker for the store. With `afresh`, the scheduler will store the app's schedules again."""
        if afresh:
            self.schedules = dict(self._registry.schedules)
        return Profile(
            socket.gethostname(),
            os.getpid(),
            self._started,
            self._slots.count,
            self._queues,
            self._names,
            {name: plan.version for name, plan in self.schedules.items()},
            {name: words for name, task in self.tasks.items() if (words := describe_limits(task))},
            {name: task.defaults for name, task in self.tasks.items()},
        )

    def _gates_of(self, names: Iterable[str]) -> dict[str, Gate]:
        burst = self._host.burst
        gates = {name: gate_of(self.tasks[name], self._margins.get(name, 0), burst=burst) for name in names}
        return {name: gate for name, gate in gates.items() if gate}
