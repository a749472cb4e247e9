"""Keeps a worker in the list of workers, and picks up the commands that `app.fleet` sends it."""

import logging
import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

import psutil
from msgspec import Struct, json

from treadle.client import stacks
from treadle.client.fleet import RestartOutcome, WorkerReport, instance_id_of, read_instances
from treadle.engines import ops
from treadle.engines.primitives import WORKERS, Maps, Put
from treadle.engines.records import MICRO
from treadle.model.fleet import ProcessInfo, Sample, StartFailure, WorkerInfo, WorkerStatus
from treadle.worker.settings import Settings
from treadle.worker.telemetry.identity import Identity

log = logging.getLogger("treadle")

_COMMANDS_EVERY = 1.0
_SAMPLES = 60
_LISTED_AS_DEAD_FOR = 60
_ID_TAKEN = (
    "This worker takes the id %s from the one on %s with pid %d. "
    "If that one is still running, it is now listed as %s."
)


class Monitored(Protocol):
    """What a heartbeat reports on and passes commands to: one worker process, or a supervisor with its children."""

    @property
    def settings(self) -> Settings: ...
    @property
    def stopping(self) -> bool: ...
    def describe(self) -> Sequence[ProcessInfo]: ...
    def handle_command(self, command: str, value: int) -> None: ...


class Condition(Struct, frozen=True):
    """How a supervisor is getting on with starting its processes. The defaults describe a worker that has none."""

    starting: bool = False
    restarting: bool = False
    failure: StartFailure | None = None
    last_restart: RestartOutcome = RestartOutcome()


class Heartbeat:
    """Stores a worker's report in its entry of the map of workers, and reads commands from that entry's fields.

    The entry's `key` belongs to this run alone, so commands that were sent to an earlier run are never carried out.
    """

    def __init__(
        self,
        maps: Maps,
        key: str,
        identity: Identity,
        monitored: Monitored,
        condition: Callable[[], Condition] = Condition,
    ) -> None:
        self._maps = maps
        self._key = key
        self._identity = identity
        self._monitored = monitored
        self._condition = condition
        self._reported_condition = Condition()
        self._started, self._started_at = time.monotonic(), datetime.now(UTC)
        self._report_at = 0.0
        self._handled: dict[str, int] = {}
        self._history: deque[Sample] = deque(maxlen=_SAMPLES)
        self._last_seen: dict[str, tuple[int, float, float]] = {}  # Each process's count, uptime and rate.
        self._completed = self._failed = 0  # These count the jobs of processes that have exited.

    def beat(self) -> float:
        """Store a report if one is due, and carry out new commands. Returns the seconds until the next beat."""
        interval, now = self._identity.report_interval, time.monotonic()
        if not interval:
            return math.inf
        if not self._history:
            self._started, self._started_at = now, datetime.now(UTC)
            if self._identity.id:
                self._remove_earlier_instances()
        if now >= self._report_at or self._condition() != self._reported_condition:
            self._report(None)
            self._report_at = now + 0.99 * interval
        _, entries = ops.run(self._maps.read(WORKERS, self._key))
        commands = entries[0].fields if entries else {}
        for command, value in commands.items() - self._handled.items():
            action = command if command in ("stop", "restart") else f"scale {command} to {value}"
            if command != stacks.COMMAND:  # A question changes nothing, so it is not worth a line.
                log.info("Told to %s", action)
            self._monitored.handle_command(command, value)
            self._report_at = now + min(interval, _COMMANDS_EVERY)
        self._handled = commands
        return min(self._report_at - now + 0.01 * interval, _COMMANDS_EVERY)

    def count_exited(self, process: ProcessInfo) -> None:
        """Keep the counts of a process that has exited in the worker's totals."""
        self._completed += process.completed
        self._failed += process.failed

    def report_stopped(self) -> None:
        """List a registered worker as stopped, or remove any other worker from the list."""
        if self._identity.id:
            self._report(WorkerStatus.STOPPED)
        elif self._identity.report_interval:
            ops.run(self._maps.write(WORKERS, self._key, None))

    def _remove_earlier_instances(self) -> None:
        """Delete the entries of this id's instances that have ended, and warn of those that may still be running."""
        for key, other in ops.run(read_instances(self._maps)).items():
            if other.id != self._identity.id or key == self._key:
                continue
            has_exited = other.host == socket.gethostname() and not psutil.pid_exists(other.pid)
            if has_exited or not other.status.live:
                ops.run(self._maps.write(WORKERS, key, None))
            else:
                log.warning(_ID_TAKEN, other.id, other.host, other.pid, instance_id_of(key, other))

    def _report(self, final_status: WorkerStatus | None) -> None:
        identity, group, settings = self._identity, self._identity.group, self._monitored.settings
        condition = self._condition()
        self._sample(processes := list(self._monitored.describe()))
        worker = WorkerInfo(
            id=identity.id or self._key,
            name=identity.id or (group.name if group else ",".join(settings.queues or ["all queues"])),
            status=final_status or self._status(condition, processes),
            registered=identity.id is not None,
            supervised=identity.supervisor is not None,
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
            restarting=condition.restarting,
            error=condition.failure.error if condition.failure else None,
            traceback=condition.failure.traceback if condition.failure else None,
        )
        patience = identity.report_interval + settings.lease
        keep = None if identity.id else round((patience + _LISTED_AS_DEAD_FOR) * MICRO)
        report = json.encode(WorkerReport(worker, patience, condition.last_restart)).decode()
        ops.run(self._maps.write(WORKERS, self._key, Put(report, keep)))
        self._reported_condition = condition

    def _status(self, condition: Condition, processes: list[ProcessInfo]) -> WorkerStatus:
        if self._monitored.stopping:
            return WorkerStatus.STOPPING
        if condition.failure:
            return WorkerStatus.UNHEALTHY
        if condition.starting:
            return WorkerStatus.STARTING
        if processes and all(process.standby for process in processes):
            return WorkerStatus.STANDBY
        return WorkerStatus.RUNNING

    def _sample(self, processes: list[ProcessInfo]) -> None:
        """Add the worker's current rate, in jobs a second, to its history.

        Each process's rate is measured by its own uptime, because a child's figures may be half a second old.
        """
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
