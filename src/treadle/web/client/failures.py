"""A group of failed jobs, over HTTP."""

from msgspec import structs

from treadle.engines.ops import Op, twins
from treadle.model.jobs import JobInfo, Page
from treadle.model.operations import FailureInfo
from treadle.web.client.connection import Connection

FAILURES = "/api/v1/failures"


class RemoteFailureGroup(FailureInfo, frozen=True):
    """A group of failed jobs over HTTP, with the methods of `FailureGroup`. `client.failures()` returns these."""

    connection: Connection

    @classmethod
    def of(cls, info: FailureInfo, connection: Connection) -> "RemoteFailureGroup":
        """Return the group that `info` describes, with its methods bound to `connection`."""
        return cls(**structs.asdict(info), connection=connection)

    def _jobs(self, limit: int = 100, offset: int = 0) -> Op[Page[JobInfo]]:
        """Fetch a page of the group's jobs, starting with the one that failed last."""
        return self.connection.request(
            Page[JobInfo], "GET", f"{FAILURES}/{self.id}/jobs", limit=limit, offset=offset
        )

    def _retry(self) -> Op[int]:
        """Have the server run the group's jobs again. Returns how many there were."""
        return self.connection.changed("POST", f"{FAILURES}/{self.id}/retry")

    def _delete(self) -> Op[int]:
        """Have the server delete the group's jobs. Returns how many there were."""
        return self.connection.changed("DELETE", f"{FAILURES}/{self.id}")

    jobs, ajobs = twins(_jobs)
    retry, aretry = twins(_retry)
    delete, adelete = twins(_delete)
