"""Connects a worker process to its heartbeat, logs, events, metrics and failover."""

import heapq
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Protocol

from treadle.client.info import moment
from treadle.engines import ops
from treadle.model.fleet import EventKind, ProcessInfo, RunningJob
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.dispatcher import Dispatcher, Exchanged
from treadle.worker.execution.run import SETTLING
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.events import EventPublisher
from treadle.worker.telemetry.failover import Failover
from treadle.worker.telemetry.heartbeat import Heartbeat, Monitored
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.logs import LogBuffer
from treadle.worker.telemetry.metrics import MetricsRecorder
from treadle.worker.telemetry.periodic import PeriodicThread
from treadle.worker.telemetry.stack_answers import StackAnswerer

_JOBS_LISTED = 100
_TIME_TO_FINISH = 2.0
_RELEASE_SPACE_EVERY, _SPACE_GAP = 10.0, 0.05


class MonitoredProcess(Monitored, Protocol):
    """What a reporter reads from its worker."""

    id: str

    @property
    def ready(self) -> bool: ...
    def problems(self) -> list[str]: ...


class Reporter:
    """Runs all of a worker process's telemetry.

    It calls the store only from a background thread, which starts after the dispatcher's first exchange.
    """

    def __init__(
        self, context: WorkerContext, worker: MonitoredProcess, identity: Identity, dispatcher: Dispatcher
    ) -> None:
        engine, clock, session, settings = context.engine, context.clock, context.session, context.settings
        self._worker = worker
        self._engine = engine
        self._clock = clock
        self._dispatcher = dispatcher
        self._started = time.monotonic()
        self._metrics = MetricsRecorder(engine.counters, session, clock)
        self._events = EventPublisher(engine, session, clock, dispatcher.claimed)
        self._thread = thread = PeriodicThread()
        worker_id = identity.supervisor or identity.id or session
        self._logs = LogBuffer(engine.logs, thread, session, worker_id, settings.keep.seconds)
        self._failover: Failover | None = None
        if (group := identity.group) and group.mode == "failover":
            self._failover = Failover(engine.locks, group.name, session, settings, dispatcher)
            thread.add(self._failover.elect)
        if context.prints:
            context.prints.start(self._logs, thread)
        self.stacks = StackAnswerer(context, dispatcher.claimed.runs, thread)
        thread.add(self._logs.flush, self._events.flush, self._metrics.flush)
        thread.add(self._release_space)
        if not identity.supervisor:
            heartbeat = Heartbeat(engine.maps, session, identity, worker)
            thread.add(heartbeat.beat)
            thread.on_stop = heartbeat.report_stopped
        self._up = False

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Report for the length of the `with` block, capturing the logs of this context and of its copies."""
        self._started = time.monotonic()
        self._dispatcher.listeners.append(self._exchanged)
        with captured_by(self._logs):
            try:
                yield
            finally:
                self._events.add_worker_event(EventKind.WORKER_DOWN)
                self._thread.stop(0 if self._dispatcher.session.error else _TIME_TO_FINISH)

    def _release_space(self) -> float:
        """Give some room that retention has freed back to the system. Returns the seconds until the next call."""
        return _SPACE_GAP if ops.run(self._engine.release_space()) else _RELEASE_SPACE_EVERY

    def wait_until_listed(self) -> None:
        """Wait briefly for the first heartbeat, so that a worker that has just started is in `app.workers()`."""
        if self._worker.ready:
            self._thread.ran_once.wait(_TIME_TO_FINISH)

    def describe(self) -> ProcessInfo:
        """Return this process's part of the heartbeat, with its longest-running jobs."""
        now, offset = time.monotonic(), self._clock.offset
        claimed = list(self._dispatcher.claimed.runs.values())
        running = [run for run in claimed if run.started and run.phase < SETTLING]
        streams, jobs = sum(bool(run.definition.singleton) for run in running), []
        for run in heapq.nsmallest(_JOBS_LISTED, running, key=attrgetter("started")):
            started, elapsed = moment(run.started + offset), max(0, now - run.started)
            is_stream = bool(run.definition.singleton)
            jobs.append(
                RunningJob(run.id, run.task, run.queue, started, elapsed, run.last_progress, is_stream)
            )
        return ProcessInfo(
            id=self._worker.id,
            pid=os.getpid(),
            uptime=now - self._started,
            concurrency=self._worker.settings.concurrency,
            standby=self._failover is not None and not self._failover.leading,
            busy=len(running) - streams,
            streams=streams,
            jobs=jobs,
            completed=self._metrics.completed,
            failed=self._metrics.failed,
            problems=self._worker.problems() if self._worker.ready else [],
        )

    def _exchanged(self, exchanged: Exchanged) -> None:
        """Record the metrics and events of an exchange.

        This runs on the dispatcher's thread between exchanges, so it must never wait for the store.
        """
        ended, reply = exchanged.outcomes.ended, exchanged.reply
        if ended:
            self._metrics.count(ended)
        if reply.has_listeners != self._events.enabled:
            self._events.set_enabled(reply.has_listeners, ended)
            self._thread.run_soon(self._events.flush)
        if reply.has_listeners:
            self._events.exchanged(exchanged.outcomes, reply.stale)
        if not self._up:
            self._up = True
            if reply.has_listeners:
                self._events.add_worker_event(EventKind.WORKER_UP)
            self._thread.start()
