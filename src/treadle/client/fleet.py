"""Lists the workers that use a store, and sends them commands.

An *instance* is a worker from one start to its exit. A registered worker keeps its id across restarts, so it can have
several instances.
"""

import time

from msgspec import Struct, json, structs

from treadle.client.client import Client
from treadle.client.info import moment
from treadle.client.logs import read_log, worker_log
from treadle.engines.ops import Op, Sleep, twins
from treadle.engines.primitives import WORKERS, MapEntry, Maps
from treadle.engines.records import MICRO
from treadle.model import limits
from treadle.model.errors import InvalidOption, RestartFailed, WorkerNotFound, WrongStatus
from treadle.model.fleet import LogLine, StartFailure, WorkerInfo, WorkerStatus

_CHECK_RESTART_EVERY = 0.1


class RestartOutcome(Struct, frozen=True):
    """How a worker's last restart ended. `ticket` is the value of the last restart command that it had received."""

    ticket: int = 0
    failure: StartFailure | None = None


class WorkerReport(Struct):
    """What a worker's heartbeat stores. The worker counts as dead after `patience` seconds with no heartbeat."""

    worker: WorkerInfo
    patience: float
    last_restart: RestartOutcome = RestartOutcome()


def _report_in(entry: MapEntry, now: int) -> WorkerReport:
    """Return an entry's report, with the worker shown as dead if the report is overdue."""
    report = json.decode(entry.value, type=WorkerReport)
    worker = structs.replace(report.worker, reported_at=moment(entry.written / MICRO))
    if worker.status.live and now > entry.written + report.patience * MICRO:
        worker = structs.replace(worker, status=WorkerStatus.DEAD, processes=[], restarting=False)
    return structs.replace(report, worker=worker)


def read_instances(maps: Maps) -> Op[dict[str, WorkerInfo]]:
    """Return every stored instance, oldest first, by its key in the map of workers."""
    now, entries = yield from maps.read(WORKERS)
    found = {entry.key: _report_in(entry, now).worker for entry in entries}
    return dict(sorted(found.items(), key=lambda each: each[1].started_at))


def instance_id_of(key: str, worker: WorkerInfo) -> str:
    """Return the id of one instance. Unlike the id of a registered worker, it is never used again."""
    return f"{worker.name}@{key}" if worker.registered else key


def current_instances(maps: Maps) -> Op[dict[str, WorkerInfo]]:
    """Return the workers to list, by their instance ids, oldest first.

    A registered worker is listed with its live instances, or with its last one if none is live. When several live
    instances were given one id, the newest keeps it, and the others are listed under their instance ids. Refusing the
    newest would hold up the restart of a killed worker, which looks live until its lease ends.
    """
    instances = yield from read_instances(maps)
    live_last = sorted(instances.values(), key=lambda worker: worker.status.live)
    holders = {worker.id: worker for worker in live_last}
    listed = {}
    for key, worker in instances.items():
        instance_id = instance_id_of(key, worker)
        if holders[worker.id] is worker:
            listed[instance_id] = worker
        elif worker.status.live:
            listed[instance_id] = structs.replace(worker, id=instance_id)
    return listed


def list_workers(client: Client) -> Op[list[WorkerInfo]]:
    return list((yield from current_instances(client.engine.maps)).values())


def find_instance(instances: dict[str, WorkerInfo], worker_id: str) -> str:
    """Return the instance id for the id of a worker, an instance or a process. Raises WorkerNotFound."""
    for instance_id, worker in reversed(instances.items()):
        if worker_id in (worker.id, instance_id, *(process.id for process in worker.processes)):
            return instance_id
    raise WorkerNotFound(f"No worker has the id {worker_id!r}.")


def given_id(worker: WorkerInfo) -> str:
    """Return the id that the worker was started with and logs under, even if a newer worker has taken that id."""
    return worker.name if worker.registered else worker.id


def _await_restart(maps: Maps, key: str) -> Op[StartFailure | None]:
    """Wait until the instance has answered its latest restart command. Returns why the restart failed, or None.

    That command may be a later one than the caller's, since a new restart takes the place of one in progress.
    """
    while True:
        now, entries = yield from maps.read(WORKERS, key)
        if not entries:
            return StartFailure("It stopped before its new processes were ready.")
        report = _report_in(entries[0], now)
        if report.last_restart.ticket == entries[0].fields.get("restart"):
            return report.last_restart.failure
        if (status := report.worker.status) is WorkerStatus.STOPPING or not status.live:
            return StartFailure(f"It is {status}.")
        yield Sleep(_CHECK_RESTART_EVERY)


def _restart_failed(outcomes: dict[str, StartFailure | None]) -> RestartFailed:
    """Return an error that names the workers by their outcomes, with the first traceback among them."""
    by_error: dict[str | None, list[str]] = {}
    for worker_id, failure in outcomes.items():
        by_error.setdefault(failure.error if failure else None, []).append(worker_id)
    restarted = by_error.pop(None, None)
    parts = [f"{', '.join(ids)} did not restart: {error}" for error, ids in by_error.items()]
    if restarted:
        parts.append(f"{', '.join(restarted)} restarted.")
    tracebacks = (failure.traceback for failure in outcomes.values() if failure)
    return RestartFailed(" | ".join(parts), next(filter(None, tracebacks), None))


class Fleet:
    """Inspects and commands workers, wherever they run. It is `app.fleet`.

    A command goes to one worker or to every live worker of a `group`, and returns the ids that it went to. A worker
    picks it up within a second. Only `restart` waits for the outcome.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def _worker(self, worker_id: str) -> Op[WorkerInfo]:
        """Return the worker that has this id, or that has a process with this id. Raises WorkerNotFound."""
        instances = yield from current_instances(self._client.engine.maps)
        return instances[find_instance(instances, worker_id)]

    def _logs(self, worker_id: str) -> Op[list[LogLine]]:
        """Return what the worker and its jobs last logged, oldest first. The log outlasts the worker by a day."""
        limits.name("A worker's id", worker_id)
        lines = yield from read_log(self._client.engine.logs, worker_log(worker_id))
        if not lines and given_id(worker := (yield from self._worker(worker_id))) != worker_id:
            lines = yield from self._logs(given_id(worker))
            if any(process.id == worker_id for process in worker.processes):
                lines = [line for line in lines if line.worker == worker_id]
        return sorted(lines, key=lambda line: line.time)

    def _stop(self, worker_id: str | None = None, *, group: str | None = None) -> Op[list[str]]:
        """Stop a worker as SIGTERM would, so that its running jobs get their grace period."""
        return list((yield from self._send(worker_id, group, {"stop": 1})).values())

    def _restart(
        self, worker_id: str | None = None, *, group: str | None = None, wait: bool = True
    ) -> Op[list[str]]:
        """Replace a worker's processes with new ones, which import the code afresh.

        The old ones work until the new are ready. It waits for that, and raises RestartFailed if any worker's new
        processes cannot start. With `wait=False` it returns at once, and a failure shows in the worker's status.
        """
        ids = yield from self._send(worker_id, group, {"restart": time.time_ns() // 1000})
        if wait:
            outcomes = {}
            for key, id in ids.items():
                outcomes[id] = yield from _await_restart(self._client.engine.maps, key)
            if any(outcomes.values()):
                raise _restart_failed(outcomes)
        return list(ids.values())

    def _scale(
        self,
        worker_id: str | None = None,
        *,
        group: str | None = None,
        processes: int | None = None,
        concurrency: int | None = None,
    ) -> Op[list[str]]:
        """Set each worker's number of processes, or the jobs that each process runs at once, or both."""
        commands = {}
        if processes is not None:
            commands["processes"] = limits.whole("processes", processes, 0, limits.MAX_PROCESSES)
        if concurrency is not None:
            commands["concurrency"] = limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY)
        if not commands:
            raise InvalidOption("Say what to scale: processes, concurrency or both.")
        return list((yield from self._send(worker_id, group, commands)).values())

    def _unregister(self, worker_id: str) -> Op[None]:
        """Forget a stopped or dead worker, with its history and its log."""
        worker, engine = (yield from self._worker(worker_id)), self._client.engine
        if worker.status.live:
            raise WrongStatus(f"Worker {worker.id} is {worker.status}. Stop it before you unregister it.")
        for key, instance in (yield from read_instances(engine.maps)).items():
            if instance.id == worker.id and not instance.status.live:
                yield from engine.maps.write(WORKERS, key, None)
        yield from engine.logs.delete([worker_log(worker.id)])

    def _send(self, worker_id: str | None, group: str | None, commands: dict[str, int]) -> Op[dict[str, str]]:
        """Store commands as fields of each chosen worker's entry, where its heartbeat finds them.

        Returns the ids of those workers, by the keys of their entries.
        """
        if (worker_id is None) == (group is None):
            raise InvalidOption("Name either one worker or one group.")
        instances = yield from current_instances(self._client.engine.maps)
        if worker_id is None:
            chosen = {id: each for id, each in instances.items() if each.status.live and each.group == group}
            if not chosen:
                raise WorkerNotFound(f"No live worker is in the group {group!r}.")
        else:
            named = instances[instance_id := find_instance(instances, worker_id)]
            if not named.status.live:
                raise WrongStatus(f"Worker {named.id} is {named.status}, so it takes no commands.")
            chosen = {instance_id: named}
        for worker in chosen.values():
            if not worker.supervised and commands.keys() & {"restart", "processes"}:
                raise WrongStatus(
                    f"Worker {worker.id} runs inside another program, so it cannot be restarted or given more "
                    "processes. Its concurrency can be scaled; for the rest, start it with `treadle worker`."
                )
        ids = {id.removeprefix(f"{given_id(worker)}@"): worker.id for id, worker in chosen.items()}
        for key in ids:
            yield from self._client.engine.maps.write(WORKERS, key, commands)
        return ids

    worker, aworker = twins(_worker)
    logs, alogs = twins(_logs)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)
    scale, ascale = twins(_scale)
    unregister, aunregister = twins(_unregister)
