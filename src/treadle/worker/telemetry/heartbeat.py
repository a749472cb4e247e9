"""A worker's place on the roster: it posts its reports there, and finds its orders."""

import logging
import math
import os
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

import psutil
from msgspec import json

from treadle.client.fleet import Bulletin, read_roster, run_id_of
from treadle.engines import ops
from treadle.engines.records import MICRO
from treadle.engines.reporting import Roster
from treadle.model.fleet import ProcessInfo, Sample, WorkerInfo, WorkerStatus
from treadle.worker.settings import Settings
from treadle.worker.telemetry.identity import Identity

log = logging.getLogger("treadle")

_ORDERS_EVERY = 1.0
_SAMPLES = 60
_LISTED_AS_DEAD_FOR = 60


class Monitored(Protocol):
    """What is reported on and commanded: a worker process alone, or a supervisor with its children."""

    @property
    def settings(self) -> Settings: ...
    @property
    def stopping(self) -> bool: ...
    def describe(self) -> Sequence[ProcessInfo]: ...
    def handle_command(self, command: str, value: int) -> None: ...


class Heartbeat:
    """`name` is for this run alone, so orders that were left for an earlier run are never obeyed."""

    def __init__(
        self, roster: Roster, name: str, identity: Identity, monitored: Monitored, *, supervised: bool
    ) -> None:
        self._roster = roster
        self._name = name
        self._identity = identity
        self._monitored = monitored
        self._supervised = supervised
        self._started, self._started_at = time.monotonic(), datetime.now(UTC)
        self._post_at = 0.0
        self._obeyed: dict[str, int] = {}
        self._history: deque[Sample] = deque(maxlen=_SAMPLES)
        self._last_seen: dict[str, tuple[int, float, float]] = {}  # each process's completed, uptime and rate
        self._completed = self._failed = 0  # by processes that have exited

    def beat(self) -> float:
        """A callback."""
        interval, now = self._identity.report_interval, time.monotonic()
        if not interval:
            return math.inf
        if not self._history:
            self._started, self._started_at = now, datetime.now(UTC)
            if self._identity.id:
                self._remove_earlier_runs()
        due = now >= self._post_at
        orders = self._post(None) if due else ops.run(self._roster.check_in(self._name, None, None))
        if due:
            self._post_at = now + 0.99 * interval
        for order, value in orders.items() - self._obeyed.items():
            log.info("Told to %s", order if order in ("stop", "restart") else f"scale {order} to {value}")
            self._monitored.handle_command(order, value)
            self._post_at = now + min(interval, _ORDERS_EVERY)
        self._obeyed = orders
        return min(self._post_at - now + 0.01 * interval, _ORDERS_EVERY)

    def count_exited(self, process: ProcessInfo) -> None:
        self._completed += process.completed
        self._failed += process.failed

    def report_stopped(self) -> None:
        if self._identity.id:
            self._post(WorkerStatus.STOPPED)
        elif self._identity.report_interval:
            ops.run(self._roster.remove(self._name))

    def _remove_earlier_runs(self) -> None:
        """Remove the postings of this id's runs that have ended, and warn of those that may still be running."""
        for name, run in ops.run(read_roster(self._roster)).items():
            if run.id != self._identity.id or name == self._name:
                continue
            if not run.status.live or (run.host == socket.gethostname() and not psutil.pid_exists(run.pid)):
                ops.run(self._roster.remove(name))
            else:
                log.warning(
                    "This worker takes the id %s from the one on %s with pid %d. "
                    "If that one is still running, it is now listed as %s.",
                    run.id,
                    run.host,
                    run.pid,
                    run_id_of(name, run),
                )

    def _post(self, final_status: WorkerStatus | None) -> dict[str, int]:
        identity, settings, processes = (
            self._identity,
            self._monitored.settings,
            list(self._monitored.describe()),
        )
        self._sample(processes)
        group, standby = identity.group, processes and all(process.standby for process in processes)
        status = (
            WorkerStatus.STOPPING
            if self._monitored.stopping
            else WorkerStatus.STANDBY
            if standby
            else WorkerStatus.RUNNING
        )
        worker = WorkerInfo(
            id=identity.id or self._name,
            name=identity.id or (group.name if group else ",".join(settings.queues or ["all queues"])),
            status=final_status or status,
            registered=identity.id is not None,
            supervised=self._supervised,
            group=group.name if group else None,
            mode=group.mode if group else None,
            host=socket.gethostname(),
            pid=os.getpid(),
            memory=sum(map(_memory, {os.getpid(), *(process.pid for process in processes)})),
            uptime=time.monotonic() - self._started,
            started_at=self._started_at,
            reported_at=datetime.now(UTC),
            queues=settings.queues,
            concurrency=settings.concurrency,
            completed=self._completed + sum(process.completed for process in processes),
            failed=self._failed + sum(process.failed for process in processes),
            history=list(self._history),
            processes=[] if final_status else processes,
        )
        patience = identity.report_interval + settings.lease
        keep = None if identity.id else round((patience + _LISTED_AS_DEAD_FOR) * MICRO)
        return ops.run(
            self._roster.check_in(self._name, json.encode(Bulletin(worker, patience)).decode(), keep)
        )

    def _sample(self, processes: list[ProcessInfo]) -> None:
        """Each process is timed by its own clock, since what a child last said may be half a second old."""
        seen = {}
        for process in processes:
            completed, uptime, rate = self._last_seen.get(process.id, (0, 0.0, 0.0))
            if process.uptime > uptime:
                rate = (process.completed - completed) / (process.uptime - uptime)
            seen[process.id] = (process.completed, process.uptime, rate)
        self._last_seen = seen
        self._history.append(Sample(datetime.now(UTC), round(sum(rate for _, _, rate in seen.values()), 2)))


def _memory(pid: int) -> int:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
