"""The one seam between a worker process and its reporting."""

import heapq
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING

from treadle.client.info import moment
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import Reply, Report
from treadle.model.fleet import EventKind, ProcessInfo, RunningJob
from treadle.worker.clock import StoreClock
from treadle.worker.dispatch.claimed import MANY
from treadle.worker.dispatch.dispatcher import Dispatcher
from treadle.worker.execution.run import SETTLING, Ended
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.chores import Chore, Chores
from treadle.worker.telemetry.failover import Failover
from treadle.worker.telemetry.herald import Herald
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.logbook import Logbook
from treadle.worker.telemetry.member import Member
from treadle.worker.telemetry.meter import Meter

if TYPE_CHECKING:
    from treadle.worker.worker import Worker

_JOBS_LISTED = 100
_TIME_TO_FINISH = 2.0
_RELEASE_SPACE_EVERY, _SPACE_GAP = 10.0, 0.05


class Reporter:
    """It calls the store only from a thread of its own, which starts once the store has first answered."""

    def __init__(
        self, worker: "Worker", identity: Identity, engine: Engine, clock: StoreClock, dispatcher: Dispatcher
    ) -> None:
        session, settings, group = worker.id, worker.settings, identity.group
        self._worker = worker
        self._engine = engine
        self._session = session
        self._clock = clock
        self._dispatcher = dispatcher
        self._started = time.monotonic()
        self._meter = Meter(engine.ledgers, session, clock)
        self._herald = Herald(engine, session, clock, dispatcher.holdings)
        self._logbook = Logbook(
            engine.journals, session, identity.supervisor or identity.id or session, settings.keep.seconds
        )
        self._failover: Failover | None = None
        chores: list[Chore] = [
            self._logbook.store,
            self._herald.tell,
            self._meter.catch_up,
            self._meter.store,
            self._release_space,
        ]
        if group and group.mode == "failover":
            self._failover = Failover(engine.roster, group.name, session, settings, dispatcher)
            chores.insert(0, self._failover.contend)
        if identity.supervisor:
            self._chores = Chores(chores, lambda: None)
        else:
            member = Member(engine.roster, session, identity, worker, supervised=False)
            self._chores = Chores([*chores, member.check_in], member.sign_off)
        self._logbook.on_first_line = lambda: self._chores.hurry(self._logbook.store)
        self._up = False

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Logs are captured in this context, and in those that are copied from it."""
        self._started = time.monotonic()
        self._dispatcher.on_exchange = self._exchanged
        try:
            with captured_by(self._logbook):
                yield
        finally:
            self._herald.announce(EventKind.WORKER_DOWN)
            self._chores.stop(0 if self._dispatcher.trouble else _TIME_TO_FINISH)

    def _release_space(self) -> float:
        """A chore: it gives the room that retention has freed back to the system, a piece at a time."""
        return _SPACE_GAP if ops.run(self._engine.release_space()) else _RELEASE_SPACE_EVERY

    def wait_until_listed(self) -> None:
        if self._up:
            self._chores.begun.wait(_TIME_TO_FINISH)

    def describe(self) -> ProcessInfo:
        now, offset = time.monotonic(), self._clock.offset
        running = [
            run
            for run in list(self._dispatcher.holdings.runs.values())
            if run.started and run.phase < SETTLING
        ]
        return ProcessInfo(
            id=self._session,
            pid=os.getpid(),
            uptime=now - self._started,
            concurrency=self._worker.settings.concurrency,
            standby=self._failover is not None and not self._failover.leading,
            busy=len(running),
            jobs=[
                RunningJob(
                    run.id,
                    run.task,
                    run.queue,
                    moment(run.started + offset),
                    max(0, now - run.started),
                    run.last_progress,
                )
                for run in heapq.nsmallest(_JOBS_LISTED, running, key=attrgetter("started"))
            ],
            completed=self._meter.completed,
            failed=self._meter.failed,
            problems=self._worker.problems() if self._worker.ready else [],
        )

    def _exchanged(self, report: Report, ended: Ended, reply: Reply) -> None:
        """It runs on the dispatcher's thread, before the new claims start, so it must never wait for the store."""
        if len(ended) > MANY:  # so many are counted while the dispatcher waits for the store
            self._meter.uncounted.append(ended)
            self._chores.hurry(self._meter.catch_up)
        elif ended:
            self._meter.count(ended)
        if reply.heard != self._herald.heard:
            self._herald.hear(reply.heard, ended)
            self._chores.hurry(self._herald.tell)
        if reply.heard:
            self._herald.exchanged(report, ended, reply.stale)
        if not self._up:
            self._up = True
            if reply.heard:
                self._herald.announce(EventKind.WORKER_UP)
            self._chores.start()
