"""A tag, over HTTP."""

from typing import Any

from treadle.engines.ops import Op, twins
from treadle.model import errors, limits
from treadle.model.jobs import UNFINISHED, State
from treadle.model.limits import Duration
from treadle.web.client.connection import NamedResource
from treadle.web.client.jobs import RemoteJob, job_made, long_poll, new_job
from treadle.web.schemas import NewJob


class RemoteTag(NamedResource):
    """The jobs that have one tag, over HTTP, with the methods of `Tag`. `client.tag(name)` returns one."""

    _collection = "/api/v1/tags"

    def _counts(self) -> Op[dict[State, int]]:
        """Fetch how many jobs with this tag are in each state."""
        return self._connection.request(dict[State, int], "GET", f"{self._path}/counts")

    def _wait(self, timeout: Duration | None = None) -> Op[dict[State, int]]:
        """Wait until no job with this tag is unfinished, and return the counts.

        Raises ResultTimeout after `timeout`.
        """
        patience, path = limits.timeout(timeout), f"{self._path}/wait"
        counts = yield from long_poll(
            self._connection, dict[State, int], path, patience, lambda counts: not _unfinished(counts)
        )
        if unfinished := _unfinished(counts):
            raise errors.ResultTimeout(
                f"The tag {self.name!r} has unfinished jobs after {patience:g} s: {unfinished:,}."
            )
        return counts

    def _cancel(self) -> Op[int]:
        """Cancel every unfinished job with this tag, and those that they enqueue meanwhile. Returns how many."""
        return self._connection.changed("POST", f"{self._path}/cancel")

    def _retry_failed(self) -> Op[int]:
        """Retry every failed job with this tag, and return how many were retried."""
        return self._connection.changed("POST", f"{self._path}/retry-failed")

    def _then(self, task: str | NewJob, /, *args: Any, **kwargs: Any) -> Op[RemoteJob]:
        """Enqueue a job that starts once no job with this tag is unfinished. It is given as for `enqueue`."""
        return job_made(self._connection, f"{self._path}/then", new_job(task, args, kwargs))

    counts, acounts = twins(_counts)
    wait, await_ = twins(_wait)
    cancel, acancel = twins(_cancel)
    retry_failed, aretry_failed = twins(_retry_failed)
    then, athen = twins(_then)


def _unfinished(counts: dict[State, int]) -> int:
    return sum(counts[state] for state in UNFINISHED)
