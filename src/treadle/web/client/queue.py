"""A queue, over HTTP."""

from treadle.client.client import States
from treadle.engines.ops import Op, twins
from treadle.model.jobs import UNSTARTED, QueueInfo, State
from treadle.web.client.connection import Connection, escape
from treadle.web.client.jobs import change_all


class RemoteQueue:
    """Its methods are those of `Queue`."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._connection = connection
        self._path = f"/api/v1/queues/{escape(name)}"

    def __repr__(self) -> str:
        return f"<RemoteQueue {self.name}>"

    def _info(self) -> Op[QueueInfo]:
        return self._connection.request(QueueInfo, "GET", self._path)

    def _counts(self) -> Op[dict[State, int]]:
        return (yield from self._info()).counts

    def _is_paused(self) -> Op[bool]:
        return (yield from self._info()).paused

    def _pause(self) -> Op[None]:
        yield from self._connection.request(QueueInfo, "POST", f"{self._path}/pause")

    def _resume(self) -> Op[None]:
        yield from self._connection.request(QueueInfo, "POST", f"{self._path}/resume")

    def _purge(self, state: States = UNSTARTED) -> Op[int]:
        return change_all(self._connection, "delete", state, None, self.name)

    def _retry_failed(self, task: str | None = None) -> Op[int]:
        return change_all(self._connection, "retry", State.FAILED, task, self.name)

    info, ainfo = twins(_info)
    counts, acounts = twins(_counts)
    is_paused, ais_paused = twins(_is_paused)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    purge, apurge = twins(_purge)
    retry_failed, aretry_failed = twins(_retry_failed)
