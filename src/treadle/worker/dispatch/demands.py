"""What a worker asks the store for: which tasks, under which limits, and from which queue on."""

import os
import socket
import time
from collections.abc import Iterable

from treadle.client.profiles import Profile
from treadle.client.task_limits import publish_limits
from treadle.client.timetable import ScheduleSpec
from treadle.engines import ops
from treadle.engines.records import Demand, Gate, Reply, split_line
from treadle.policy.throttling import TaskLimits
from treadle.tasks.gates import gate_of
from treadle.tasks.registry import Definition
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.override_watch import OverrideWatch
from treadle.worker.execution.built_ins import BUILT_INS
from treadle.worker.execution.host import Host
from treadle.worker.execution.rates import Margins


class QueueRotation:
    """Lets queues take turns: each claim starts after the queue that was served last.

    One claim looks at only so many queues. If none of them has a job, the next claim carries the round on.
    """

    def __init__(self) -> None:
        self.after = ""
        self.round_ends_at: str | None = None  # set while a round is part done
        self._may_have_missed_work = False

    def note_new_work(self) -> None:
        """Say that jobs may have become ready, perhaps in a queue that the round has passed."""
        self._may_have_missed_work = self.round_ends_at is not None

    def advance(self, reply: Reply) -> bool:
        """Move on after a claim. Returns whether any queue may have a job that the round has not seen."""
        began_at, missed = self.round_ends_at, self._may_have_missed_work
        if reply.stopped_after is not None and not reply.claims:
            self.round_ends_at = self.after if began_at is None else began_at
            self.after = reply.stopped_after
            return True
        self.round_ends_at, self._may_have_missed_work = None, False
        if reply.claims:
            self.after = split_line(reply.claims.lines[-1])[0]
            return began_at is not None or reply.stopped_after is not None
        if began_at is not None:
            self.after = began_at
        return missed


class Demands:
    """Makes the demand of each exchange, and the profile that a sync sends."""

    def __init__(
        self, context: WorkerContext, host: Host, margins: Margins, overrides: OverrideWatch
    ) -> None:
        self.tasks: dict[str, Definition] = {}
        self.schedules: dict[str, ScheduleSpec] = {}  # as the last profile gave them
        self._registry = context.registry
        self._queues = context.settings.queues
        self._slots = context.slots
        self._host = host
        self._margins = margins
        self._overrides = overrides
        self._started = time.time()
        self._declared: dict[str, Definition] | None = None
        self._gates: dict[str, Gate] = {}
        self._rotation = QueueRotation()

    def covers(self, line: str) -> bool:
        """Whether the worker would claim a job of this line. Any thread may ask."""
        queue, task = split_line(line)
        return task in self.tasks and queue in (self._queues or (queue,))

    def follow_registry(self) -> bool:
        """Start to claim the app's current tasks, under the limits in force. Returns whether either has changed."""
        if (declared := self._registry.tasks) is self._declared and not self._overrides.has_news:
            return False
        if declared is not self._declared:
            ops.run(self._publish(declared))
        self._declared, self.tasks = declared, self._overrides.apply_to(declared) | BUILT_INS
        for task in self.tasks.values():
            self._margins.declare(task)
        self._gates = self._gates_of(self.tasks)
        return True

    def _publish(self, tasks: dict[str, Definition]) -> ops.Op[None]:
        """Store what processes without the app's code must know of these tasks, even when no worker is running."""
        client = self._registry.client
        yield from client.redactions.publish({name: task.signature.redacted for name, task in tasks.items()})
        yield from publish_limits(client.engine, {name: task.limits for name, task in tasks.items()})

    def next(self, jobs: int, free_slots: int, *, new_work: bool) -> Demand:
        """Make a demand for this many jobs. `new_work` says that jobs may have become ready since the last claim."""
        if changed := self._margins.take_changes():
            self._gates = self._gates | self._gates_of(changed & self.tasks.keys())
        if new_work:
            self._rotation.note_new_work()
        at_limit = self._slots.tasks_at_wait_limit()
        tasks = [name for name in self.tasks if name not in at_limit] if at_limit else list(self.tasks)
        after, until = self._rotation.after, self._rotation.round_ends_at
        return Demand(jobs, free_slots, tasks, self._gates, self._queues, after, until)

    def note_reply(self, demand: Demand, reply: Reply) -> bool:
        """Take note of what a demand got. Returns whether another claim, made at once, might get more jobs."""
        if not demand.jobs or self._rotation.advance(reply):
            return True
        if reply.claims is None:
            return False
        # A claim can stop short of the demand because its jobs are large, or because it ends with a batch.
        last_gate = demand.gates.get(split_line(reply.claims.lines[-1])[1])
        return len(reply.claims.keys) >= demand.jobs or reply.cut or bool(last_gate and last_gate.batch)

    def profile(self, *, afresh: bool) -> Profile:
        """Describe this worker for the store. With `afresh`, the scheduler will store the app's schedules again."""
        if afresh:
            self.schedules = dict(self._registry.schedules)
        declared = (self._declared or {}).items()
        return Profile(
            socket.gethostname(),
            os.getpid(),
            self._started,
            self._slots.count,
            self._queues,
            list(self.tasks),
            {name: plan.version for name, plan in self.schedules.items()},
            {name: task.limits for name, task in declared if task.limits != TaskLimits(name)},
            {name: task.defaults for name, task in self.tasks.items()},
        )

    def _gates_of(self, names: Iterable[str]) -> dict[str, Gate]:
        burst = self._host.burst
        gates = {name: gate_of(self.tasks[name], self._margins.get(name, 0), burst=burst) for name in names}
        return {name: gate for name, gate in gates.items() if gate}
