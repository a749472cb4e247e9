"""`app.fleet`, over HTTP."""

from treadle.engines.ops import Op, twins
from treadle.model.errors import InvalidOption
from treadle.model.fleet import LogLine, WorkerInfo
from treadle.web.client.connection import Connection, escape
from treadle.web.schemas import Commanded, Scale

_LONGEST_RESTART = 3600


class RemoteFleet:
    """Inspects and commands workers over HTTP. It is `client.fleet`.

    A command goes to one worker or to every live worker of a `group`, and returns the ids that it went to.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _worker(self, worker_id: str) -> Op[WorkerInfo]:
        """Return a worker's last report. Raises WorkerNotFound if the id is unknown."""
        return self._connection.request(WorkerInfo, "GET", _path_of(worker_id))

    def _logs(self, worker_id: str) -> Op[list[LogLine]]:
        """Return the latest log lines of a worker and its jobs, oldest first."""
        return self._connection.request(list[LogLine], "GET", f"{_path_of(worker_id)}/logs")

    def _stop(self, worker_id: str | None = None, *, group: str | None = None) -> Op[list[str]]:
        """Ask a worker or a group to stop.

        Running jobs get their grace period, and this call does not wait for them.
        """
        return self._order("stop", worker_id, group)

    def _restart(
        self, worker_id: str | None = None, *, group: str | None = None, wait: bool = True
    ) -> Op[list[str]]:
        """Replace the processes of a worker or a group with new ones, which import the code again.

        It waits until they are ready, and raises RestartFailed if they cannot start. With `wait=False` it does not.
        """
        return self._order("restart", worker_id, group, patience=_LONGEST_RESTART * wait, no_wait=not wait)

    def _scale(
        self,
        worker_id: str | None = None,
        *,
        group: str | None = None,
        processes: int | None = None,
        concurrency: int | None = None,
    ) -> Op[list[str]]:
        """Ask a worker or a group to change its number of processes, the jobs that each runs at once, or both."""
        return self._order("scale", worker_id, group, Scale(processes, concurrency))

    def _unregister(self, worker_id: str) -> Op[None]:
        """Remove a stopped or dead worker from the list of workers, with its history and its log."""
        yield from self._connection.changed("DELETE", _path_of(worker_id))

    def _order(
        self,
        verb: str,
        worker_id: str | None,
        group: str | None,
        body: object = None,
        patience: float = 0,
        **query: bool,
    ) -> Op[list[str]]:
        if worker_id is not None and group is None:
            path = _path_of(worker_id)
        elif group is not None and worker_id is None:
            path = f"/api/v1/groups/{escape(group)}"
        else:
            raise InvalidOption("Name either one worker or one group.")
        return (
            yield from self._connection.request(Commanded, "POST", f"{path}/{verb}", body, patience, **query)
        ).workers

    worker, aworker = twins(_worker)
    logs, alogs = twins(_logs)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)
    scale, ascale = twins(_scale)
    unregister, aunregister = twins(_unregister)


def _path_of(worker_id: str) -> str:
    return f"/api/v1/workers/{escape(worker_id)}"
