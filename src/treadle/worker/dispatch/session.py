"""What a worker says of itself in each exchange."""

import os
import socket
import time
from collections.abc import Iterable

from msgspec import json, structs

from treadle.engines.records import MICRO, Demand, Exchange, Gate, Reply, split_line
from treadle.model.workers import Profile
from treadle.tasks.gates import describe_limits, gate_of
from treadle.tasks.registry import Definition, Registry
from treadle.worker.dispatch.claimed import Holdings
from treadle.worker.execution.inputs import GATHER_TASK
from treadle.worker.execution.rates import Margins
from treadle.worker.maintenance.scheduler import Scheduler
from treadle.worker.settings import Settings

_COMPARE_EVERY = 4  # heartbeats
_TIDY_AFTER, _TIDY_EVERY = 100, 0.05  # jobs or seconds: pruning one job costs nearly as much as pruning ten


class Turns:
    """`in_step` is whether the worker and the store are known to agree on what it holds."""

    def __init__(
        self,
        session: str,
        registry: Registry,
        settings: Settings,
        holdings: Holdings,
        scheduler: Scheduler,
        margins: Margins,
    ) -> None:
        self.settings = settings
        self.tasks: dict[str, Definition] = {}
        self.in_step = False
        self._session = session
        self._registry = registry
        self._holdings = holdings
        self._scheduler = scheduler
        self._margins = margins
        self._started = time.time()
        self._keep = (round(settings.keep.seconds * MICRO), settings.keep.jobs, settings.keep.bytes)
        self._declared: dict[str, Definition] | None = None
        self._demand = Demand(0, 0, [], queues=settings.queues)
        self._number = self._untidied = 0
        self._compare_at = self._tidy_at = 0.0

    def serves(self, line: str) -> bool:
        queue, task = split_line(line)
        return task in self.tasks and queue in (self.settings.queues or (queue,))

    @property
    def must_compare(self) -> bool:
        """A failover or a restart from a snapshot can undo exchanges with no error, so it is also done now and then."""
        return (
            not self.in_step
            or self._declared is not self._registry.tasks
            or time.monotonic() > self._compare_at
        )

    def next(
        self, jobs: int, slots: int, ended: int, left_out: set[str], *, burst: bool, compare: bool
    ) -> Exchange:
        """`left_out` names tasks whose jobs the worker cannot take at the moment."""
        if compare and self._declared is not self._registry.tasks:
            self._take_up(self._registry.tasks, burst=burst)
        self._number += 1
        self._untidied += ended
        if self._margins.changed:
            changed, self._margins.changed = self._margins.changed, set()
            self._demand.gates = self._demand.gates | self._gates_of(changed & self.tasks.keys(), burst=burst)
        demand = structs.replace(self._demand, jobs=jobs, slots=slots)
        if left_out:
            demand.tasks = [task for task in demand.tasks if task not in left_out]
        lease, now = round(self.settings.lease * MICRO), time.monotonic()
        turn = Exchange(self._session, self._number, lease, demand, *self._keep)
        turn.keep_after = self._registry.keep_after
        turn.tidy = burst or self._untidied >= _TIDY_AFTER or now >= self._tidy_at
        if compare:
            self._compare_at = now + _COMPARE_EVERY * self.settings.heartbeat
            self._holdings.admit()
            turn.holding, turn.profile = list(self._holdings.runs), json.encode(self._profile()).decode()
        return turn

    def answered(self, turn: Exchange, reply: Reply) -> None:
        self.in_step = not reply.stale and (self.in_step or turn.holding is not None)
        demand = self._demand
        if reply.claims:
            demand.after_queue, demand.until_queue = split_line(reply.claims.lines[-1])[0], None
        elif reply.stopped_after is not None:  # The next claim goes on with the same round of the queues.
            demand.until_queue = demand.after_queue if demand.until_queue is None else demand.until_queue
            demand.after_queue = reply.stopped_after
        elif turn.demand.jobs and demand.until_queue is not None:
            demand.after_queue, demand.until_queue = demand.until_queue, None
        if turn.tidy:
            self._untidied, self._tidy_at = 0, 0 if reply.more else time.monotonic() + _TIDY_EVERY

    def _take_up(self, declared: dict[str, Definition], *, burst: bool) -> None:
        self._declared, self.in_step = declared, False
        self.tasks = declared | {GATHER_TASK.name: GATHER_TASK}
        self._demand.tasks = list(self.tasks)
        for task in self.tasks.values():
            self._margins.declare(task)
        self._demand.gates = self._gates_of(self.tasks, burst=burst)

    def _gates_of(self, names: Iterable[str], *, burst: bool) -> dict[str, Gate]:
        gates = {name: gate_of(self.tasks[name], self._margins.get(name, 0), burst=burst) for name in names}
        return {name: gate for name, gate in gates.items() if gate}

    def _profile(self) -> Profile:
        return Profile(
            socket.gethostname(),
            os.getpid(),
            self._started,
            self.settings.concurrency,
            self._demand.queues,
            self._demand.tasks,
            self._scheduler.announce(afresh=not self.in_step),
            {name: words for name, task in self.tasks.items() if (words := describe_limits(task))},
            {name: task.home for name, task in self.tasks.items()},
        )
