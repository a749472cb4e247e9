"""Keeps a stream's status and position in the store.

The position is saved as a step of the stream's job, so that it is written together with the items, and only by the
worker that holds the job. That job can be deleted or pruned, so a separate record says whether to start another job,
and from where. The position is copied to the record before anything ends the job.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from msgspec import Struct, msgpack

from treadle.client.reads import read_job, read_jobs
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import Action, Detail, Record, split_line
from treadle.model.jobs import State

POSITION = "position"
RECONNECTING = (
    "reconnecting after "  # The progress message of a failing stream's job is this, and then the error.
)
_MOST_KEYS_TO_READ = 125


class Status(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    FINISHED = "finished"


class Position(Struct, frozen=True):
    """How far a stream has got.

    `cursor` is the source's last checkpoint, and `ahead` has a digest of each job that was stored after it. `jobs`
    counts all that the stream has enqueued. `crashes` is how often the stream's own job had crashed when it last made
    progress.
    """

    cursor: bytes | None = None
    jobs: int = 0
    crashes: int = 0
    ahead: bytes = b""


class StreamRecord(Struct, frozen=True):
    """What is kept of a stream apart from its job."""

    status: Status = Status.ACTIVE
    position: Position = Position()
    epoch: int = 0  # It goes up at each restart, so that an older runner cannot undo the restart.


class HasEngine(Protocol):
    """A client. Its engine is looked up at each call, because an app can be bound to another store."""

    engine: Engine


class StreamState:
    """Reads and changes one stream's job and record."""

    def __init__(self, client: HasEngine, name: str) -> None:
        self.job_id = f"stream:{name}"
        self._client = client

    def job(self) -> Op[Record | None]:
        key = yield from self._client.engine.find(self.job_id, None)
        return (yield from read_job(self._client.engine, key, Detail.RESULT)) if key else None

    def position(self, key: int) -> Op[Position | None]:
        saved = (yield from self._client.engine.steps(key, POSITION)).get(POSITION)
        return msgpack.decode(saved, type=Position) if saved else None

    def record(self) -> Op[StreamRecord]:
        (stored,) = yield from self._client.engine.keyspaces["private"].read([self.job_id])
        return _decode(stored)

    def keep_position(self, key: int, *, stop: bool = False, record: StreamRecord | None = None) -> Op[None]:
        """Copy the position from the job to the record. With `stop`, also mark an active stream as stopped.

        Given a `record` that was read earlier, it does nothing if the stream has been restarted since.
        """
        record = record or (yield from self.record())
        position = yield from self.position(key)
        status = Status.STOPPED if stop and record.status is Status.ACTIVE else None
        yield from self.update(status, position, record.epoch)

    def cancel_job(self, key: int, states: Sequence[State]) -> Op[int]:
        """Cancel the job if it is in one of `states`, which stops the stream. Returns 1 if it was, or else 0."""
        yield from self.keep_position(key)  # Retention may remove a cancelled job at once.
        if cancelled := (yield from self._change("cancel", key, states)):
            yield from self.keep_position(key, stop=True)
        return cancelled

    def delete_job(self, job: Record, states: Sequence[State]) -> Op[int]:
        """Delete the job if it is in one of `states`, and keep its position. Returns 1 if it was, or else 0."""
        yield from self.keep_position(job.key, stop=job.state is State.CANCELLED)
        # A running job is cancelled first, so that its position cannot move after the last copy.
        if State.PROCESSING in states and (yield from self._change("cancel", job.key, [State.PROCESSING])):
            yield from self.keep_position(job.key)
            yield from self._change("delete", job.key, [State.CANCELLED])
            return 1
        return (yield from self._change("delete", job.key, states))

    def _change(self, action: Action, key: int, states: Sequence[State]) -> Op[int]:
        _, changed = yield from self._client.engine.change(action, [key], states, "")
        return changed

    def update(
        self, status: Status | None = None, position: Position | None = None, epoch: int | None = None
    ) -> Op[None]:
        """Change the record. A `position` with no `epoch` is a restart, and begins the next epoch.

        Given an `epoch`, nothing changes once that epoch is over, and the position never goes back.
        """
        keyspace = self._client.engine.keyspaces["private"]
        while True:
            (stored,) = yield from keyspace.read([self.job_id])
            old = _decode(stored)
            if epoch not in (None, old.epoch):
                return
            restarts = position is not None and epoch is None
            if position and not restarts and position.jobs < old.position.jobs:
                position = None
            new = StreamRecord(status or old.status, position or old.position, old.epoch + restarts)
            if new == old or (yield from keyspace.swap(self.job_id, stored, msgpack.encode(new), None)):
                return


def streams_among(client: HasEngine, keys: Sequence[int]) -> Op[list[tuple[StreamState, Record]]]:
    """Return those of the jobs that run streams, each with its stream. The streams need not be declared here."""
    if len(keys) > _MOST_KEYS_TO_READ:  # It is then quicker to ask whether each task is a stream.
        tallies, _ = yield from client.engine.tallies()
        candidates = set()
        for task in {split_line(tally.line)[1] for tally in tallies}:
            candidates.add((yield from client.engine.find(StreamState(client, task).job_id, None)))
        keys = [key for key in keys if key in candidates]
    jobs = yield from read_jobs(client.engine, keys)
    pairs = ((StreamState(client, split_line(job.line)[1]), job) for job in jobs)
    return [(stream, job) for stream, job in pairs if job.details.alias == stream.job_id]


def _decode(stored: bytes | None) -> StreamRecord:
    return msgpack.decode(stored, type=StreamRecord) if stored else StreamRecord()
