"""The workers that use a store: what they last reported, and commands to them."""

import time

from msgspec import Struct, json, structs

from treadle.client.client import Client
from treadle.client.info import moment
from treadle.client.logs import read_log, worker_journal
from treadle.engines.ops import Op, twins
from treadle.engines.records import MICRO
from treadle.engines.reporting import Roster
from treadle.model import limits
from treadle.model.errors import InvalidOption, WorkerNotFound, WrongStatus
from treadle.model.fleet import LogLine, WorkerInfo, WorkerStatus


class Bulletin(Struct):
    """What a worker posts. It counts as dead once it has posted nothing for `patience`."""

    worker: WorkerInfo
    patience: float


def read_roster(roster: Roster) -> Op[dict[str, WorkerInfo]]:
    """By the name of each posting, oldest first. Every run of a registered worker has a posting of its own."""
    now, postings = yield from roster.postings()
    found = {}
    for posting in postings:
        bulletin = json.decode(posting.text, type=Bulletin)
        worker = structs.replace(bulletin.worker, reported_at=moment(posting.posted / MICRO))
        if worker.status.live and now > posting.posted + bulletin.patience * MICRO:
            worker = structs.replace(worker, status=WorkerStatus.DEAD, processes=[])
        found[posting.name] = worker
    return dict(sorted(found.items(), key=lambda each: each[1].started_at))


def list_workers(client: Client) -> Op[list[WorkerInfo]]:
    """Of a registered worker's runs, the live ones, or else the last."""
    runs = (yield from read_roster(client.engine.roster)).values()
    current = {worker.id: worker for worker in sorted(runs, key=lambda worker: worker.status.live)}
    return [worker for worker in runs if worker.status.live or current[worker.id] is worker]


class Fleet:
    """Commands are for one worker or for every live worker of a `group`, and return the ids that they went to.

    They do not wait: a worker picks them up within a second.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def _worker(self, worker_id: str) -> Op[WorkerInfo]:
        """The worker with this id, or with a process that has it. Raises WorkerNotFound."""
        for worker in reversed((yield from list_workers(self._client))):
            if worker_id in (worker.id, *(process.id for process in worker.processes)):
                return worker
        raise WorkerNotFound(f"No worker has the id {worker_id!r}.")

    def _logs(self, worker_id: str) -> Op[list[LogLine]]:
        """What the worker and its jobs last logged, oldest first. It outlasts the worker by a day."""
        limits.name("A worker's id", worker_id)
        lines = yield from read_log(self._client.engine.journals, worker_journal(worker_id))
        if not lines and (worker := (yield from self._worker(worker_id))).id != worker_id:
            return [line for line in (yield from self._logs(worker.id)) if line.worker == worker_id]
        return sorted(lines, key=lambda line: line.time)

    def _stop(self, worker_id: str | None = None, *, group: str | None = None) -> Op[list[str]]:
        """Stop it as SIGTERM would: running jobs get their grace period."""
        return self._order(worker_id, group, {"stop": 1})

    def _restart(self, worker_id: str | None = None, *, group: str | None = None) -> Op[list[str]]:
        """Replace its processes with new ones, which import the code afresh."""
        return self._order(worker_id, group, {"restart": time.time_ns() // 1000})

    def _scale(
        self,
        worker_id: str | None = None,
        *,
        group: str | None = None,
        processes: int | None = None,
        concurrency: int | None = None,
    ) -> Op[list[str]]:
        """Set each worker's number of processes, or the jobs that each process runs at once, or both."""
        orders = {}
        if processes is not None:
            orders["processes"] = limits.whole("processes", processes, 0, limits.MAX_PROCESSES)
        if concurrency is not None:
            orders["concurrency"] = limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY)
        if not orders:
            raise InvalidOption("Say what to scale: processes, concurrency or both.")
        return self._order(worker_id, group, orders)

    def _unregister(self, worker_id: str) -> Op[None]:
        """Forget a stopped or dead worker, with its history and its log."""
        worker, engine = (yield from self._worker(worker_id)), self._client.engine
        if worker.status.live:
            raise WrongStatus(f"Worker {worker.id} is {worker.status}. Stop it before you unregister it.")
        for name, run in (yield from read_roster(engine.roster)).items():
            if run.id == worker.id and not run.status.live:
                yield from engine.roster.remove(name)
        yield from engine.journals.remove([worker_journal(worker.id)])

    def _order(self, worker_id: str | None, group: str | None, orders: dict[str, int]) -> Op[list[str]]:
        if (worker_id is None) == (group is None):
            raise InvalidOption("Name either one worker or one group.")
        if worker_id is not None and not (named := (yield from self._worker(worker_id))).status.live:
            raise WrongStatus(f"Worker {named.id} is {named.status}, so it takes no commands.")
        chosen = {
            name: worker
            for name, worker in (yield from read_roster(self._client.engine.roster)).items()
            if worker.status.live and (worker.group == group if worker_id is None else worker.id == named.id)
        }
        if not chosen:
            raise WorkerNotFound(
                f"No live worker is in the group {group!r}." if group else "The worker has stopped."
            )
        for worker in chosen.values():
            if not worker.supervised and orders.keys() & {"restart", "processes"}:
                raise WrongStatus(
                    f"Worker {worker.id} runs inside another program, so it cannot be restarted or given more "
                    "processes. Its concurrency can be scaled; for the rest, start it with `treadle worker`."
                )
        for name in chosen:
            yield from self._client.engine.roster.order(name, orders)
        return [worker.id for worker in chosen.values()]

    worker, aworker = twins(_worker)
    logs, alogs = twins(_logs)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)
    scale, ascale = twins(_scale)
    unregister, aunregister = twins(_unregister)
