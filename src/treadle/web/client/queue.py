"""A queue, over HTTP."""

from treadle.client.client import States
from treadle.engines.ops import Op, twins
from treadle.model.jobs import UNSTARTED, QueueInfo, State
from treadle.web.client.connection import NamedResource
from treadle.web.client.jobs import change_all


class RemoteQueue(NamedResource):
    """A queue over HTTP, with the methods of `Queue`. `client.queue(name)` returns one."""

    _collection = "/api/v1/queues"

    def _info(self) -> Op[QueueInfo]:
        """Fetch the queue's counts of jobs, in total and by task, and whether it is paused."""
        return self._connection.request(QueueInfo, "GET", self._path)

    def _counts(self) -> Op[dict[State, int]]:
        """Fetch how many of the queue's jobs are in each state."""
        return (yield from self._info()).counts

    def _is_paused(self) -> Op[bool]:
        """Ask whether the queue is paused."""
        return (yield from self._info()).paused

    def _pause(self) -> Op[None]:
        """Keep workers from starting the queue's jobs until `resume`. Jobs that are running finish."""
        yield from self._connection.request(QueueInfo, "POST", f"{self._path}/pause")

    def _resume(self) -> Op[None]:
        """End a pause, so that workers start the queue's jobs again."""
        yield from self._connection.request(QueueInfo, "POST", f"{self._path}/resume")

    def _purge(self, state: States = UNSTARTED) -> Op[int]:
        """Delete the queue's scheduled, waiting and pending jobs, or those in `state`. Returns how many."""
        return change_all(self._connection, "delete", state, None, self.name)

    def _retry_failed(self, task: str | None = None) -> Op[int]:
        """Retry the queue's failed jobs, or only those of one task. Returns how many were retried."""
        return change_all(self._connection, "retry", State.FAILED, task, self.name)

    info, ainfo = twins(_info)
    counts, acounts = twins(_counts)
    is_paused, ais_paused = twins(_is_paused)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    purge, apurge = twins(_purge)
    retry_failed, aretry_failed = twins(_retry_failed)
