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


def run_id_of(posting: str, worker: WorkerInfo) -> str:
    """An id for one run of one worker. Unlike the id of a registered worker, it is never used again."""
    return f"{worker.name}@{posting}" if worker.registered else posting


def current_runs(roster: Roster) -> Op[dict[str, WorkerInfo]]:
    """The workers to list, by their run ids, oldest first. Of a registered id, its live runs or else its last one.

    When several live workers were given one id, the newest keeps it, and the others are listed under their run ids.
    Refusing the newest would hold up the restart of a killed worker, which looks live until its lease ends.
    """
    runs = yield from read_roster(roster)
    holders = {worker.id: worker for worker in sorted(runs.values(), key=lambda worker: worker.status.live)}
    listed = {}
    for name, worker in runs.items():
        run_id = run_id_of(name, worker)
        if holders[worker.id] is worker:
            listed[run_id] = worker
        elif worker.status.live:
            listed[run_id] = structs.replace(worker, id=run_id)
    return listed


def list_workers(client: Client) -> Op[list[WorkerInfo]]:
    return list((yield from current_runs(client.engine.roster)).values())


def find_run(runs: dict[str, WorkerInfo], worker_id: str) -> str:
    """The id of the run that a worker's id, a run id or a process's id stands for. Raises WorkerNotFound."""
    for run_id, worker in reversed(runs.items()):
        if worker_id in (worker.id, run_id, *(process.id for process in worker.processes)):
            return run_id
    raise WorkerNotFound(f"No worker has the id {worker_id!r}.")


def given_id(worker: WorkerInfo) -> str:
    """The id that the worker was started with, even if a newer worker has taken it since. Its log has this id."""
    return worker.name if worker.registered else worker.id


class Fleet:
    """Inspects and commands workers, wherever they run. It is `app.fleet`.

    A command goes to one worker or to every live worker of a `group`, and returns the ids that it went to. It does
    not wait: a worker picks it up within a second.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def _worker(self, worker_id: str) -> Op[WorkerInfo]:
        """The worker with this id, or with a process that has it. Raises WorkerNotFound."""
        runs = yield from current_runs(self._client.engine.roster)
        return runs[find_run(runs, worker_id)]

    def _logs(self, worker_id: str) -> Op[list[LogLine]]:
        """What the worker and its jobs last logged, oldest first. It outlasts the worker by a day."""
        limits.name("A worker's id", worker_id)
        lines = yield from read_log(self._client.engine.journals, worker_journal(worker_id))
        if not lines and given_id(worker := (yield from self._worker(worker_id))) != worker_id:
            lines = yield from self._logs(given_id(worker))
            if any(process.id == worker_id for process in worker.processes):
                lines = [line for line in lines if line.worker == worker_id]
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
        runs = yield from current_runs(self._client.engine.roster)
        if worker_id is None:
            chosen = {
                run_id: each for run_id, each in runs.items() if each.status.live and each.group == group
            }
            if not chosen:
                raise WorkerNotFound(f"No live worker is in the group {group!r}.")
        else:
            named = runs[run_id := find_run(runs, worker_id)]
            if not named.status.live:
                raise WrongStatus(f"Worker {named.id} is {named.status}, so it takes no commands.")
            chosen = {run_id: named}
        for worker in chosen.values():
            if not worker.supervised and orders.keys() & {"restart", "processes"}:
                raise WrongStatus(
                    f"Worker {worker.id} runs inside another program, so it cannot be restarted or given more "
                    "processes. Its concurrency can be scaled; for the rest, start it with `treadle worker`."
                )
        for run_id, worker in chosen.items():
            posting = run_id.removeprefix(f"{given_id(worker)}@")
            yield from self._client.engine.roster.order(posting, orders)
        return [worker.id for worker in chosen.values()]

    worker, aworker = twins(_worker)
    logs, alogs = twins(_logs)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)
    scale, ascale = twins(_scale)
    unregister, aunregister = twins(_unregister)
