"""What is stored of a stream.

Its position is a step of its job, so that only the job's owner can move it. A job can be deleted or pass out
of retention, so a record beside it says whether to start another, and where the last one got to.
"""

from enum import StrEnum

from msgspec import Struct, msgpack

from treadle.client.client import Client
from treadle.engines.ops import Op
from treadle.engines.records import Record

POSITION = "position"


class Status(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    FINISHED = "finished"


class Position(Struct, frozen=True):
    """`jobs` counts all that the stream has enqueued. `crashes` is the job's count when it last made progress.

    `ahead` has a digest of each job that was stored after the checkpoint.
    """

    cursor: bytes | None = None
    jobs: int = 0
    crashes: int = 0
    ahead: bytes = b""


class StreamRecord(Struct, frozen=True):
    status: Status = Status.ACTIVE
    position: Position = Position()
    epoch: int = 0  # goes up at each restart, so that an older runner cannot undo it


class StreamState:
    def __init__(self, client: Client, name: str) -> None:
        self.job_id = f"stream:{name}"
        self._client = client

    def job(self) -> Op[Record | None]:
        key = yield from self._client.engine.find(self.job_id, None)
        found = (yield from self._client.engine.fetch([key], with_bodies=False)) if key else []
        return found[0] if found else None

    def position(self, key: int) -> Op[Position | None]:
        saved = (yield from self._client.engine.steps(key)).get(POSITION)
        return msgpack.decode(saved, type=Position) if saved else None

    def record(self) -> Op[StreamRecord]:
        (stored,) = yield from self._client.engine.keyspaces["private"].read([self.job_id])
        return _decode(stored)

    def update(
        self, status: Status | None = None, position: Position | None = None, epoch: int | None = None
    ) -> Op[None]:
        """Given an `epoch`, it does nothing once that is over. Without one, a `position` begins the next."""
        keyspace = self._client.engine.keyspaces["private"]
        while True:
            (stored,) = yield from keyspace.read([self.job_id])
            old = _decode(stored)
            if epoch not in (None, old.epoch):
                return
            new = StreamRecord(
                status or old.status, position or old.position, old.epoch + (bool(position) and epoch is None)
            )
            if (yield from keyspace.swap(self.job_id, stored, msgpack.encode(new), None)):
                return


def _decode(stored: bytes | None) -> StreamRecord:
    return msgpack.decode(stored, type=StreamRecord) if stored else StreamRecord()
