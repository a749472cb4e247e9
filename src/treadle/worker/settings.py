"""How one worker process is set up."""

import os
import secrets
import socket
from collections.abc import Iterable

from msgspec import Struct

from treadle.model import limits
from treadle.model.limits import Duration
from treadle.policy.retention import Keep

_SHORTEST_LEASE = 0.1
# A session's name must fit in the first bytes of a result, which are all that a listing reads.
_HOST_SHOWN = 200


def new_session() -> str:
    """Return a session name for this worker process. No name is ever used twice."""
    return f"{socket.gethostname()[:_HOST_SHOWN]}:{os.getpid()}:{secrets.token_hex(4)}"


class Settings(Struct, frozen=True):
    """A worker's options. Times are in seconds, and `queues` is None for a worker that serves every queue."""

    queues: list[str] | None
    concurrency: int
    lease: float
    grace: float
    keep: Keep
    max_jobs: int | None = None
    max_memory: int | None = None

    @classmethod
    def checked(
        cls, queues: Iterable[str] | None, concurrency: int, lease: Duration, grace: Duration, keep: Keep
    ) -> "Settings":
        if (lease := limits.seconds("lease", lease)) < _SHORTEST_LEASE:
            raise limits.refuse("lease", f"at least {_SHORTEST_LEASE} seconds", lease)
        concurrency = limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY)
        return cls(limits.queue_names(queues), concurrency, lease, limits.seconds("grace", grace), keep)

    @property
    def heartbeat(self) -> float:
        """The seconds between two renewals of the lease."""
        return min(1.0, self.lease / 4)
