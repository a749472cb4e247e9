"""Skips the items that a resumed source sends a second time.

Jobs are sometimes stored before the checkpoint that follows them. The stream's position then lists their digests in
`ahead`, because a source that resumes from the earlier checkpoint will send the same items again.
"""

from hashlib import blake2b

from treadle.client.streams import Position
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.ingest.streams.buffer import NewJob, PendingWrite
from treadle.ingest.streams.own_ids import own_id

_DIGEST_BYTES = 8
_MOST_AHEAD = 100_000


class Deduplicator:
    """Compares the jobs from one connection to a source with those that were stored after the last checkpoint.

    A job is a duplicate only if it, and every job before it, matches the stored jobs in order.
    """

    def __init__(self) -> None:
        self._passed = 0  # how many bytes of the position's `ahead` have been compared

    def drop_duplicates(self, write: PendingWrite, last: Position) -> tuple[list[NewJob], bytes]:
        """Return the write's new jobs, and the value that `ahead` should have once they are stored."""
        jobs, ahead = write.jobs, last.ahead
        # Only a source with checkpoints sends items again. From any other source, equal items are new ones.
        resumes = bool(write.cursor or last.cursor)
        known = self._count_known(jobs, ahead) if resumes else 0
        fresh, start = jobs[known:], self._passed + known * _DIGEST_BYTES
        if write.cursor:
            self._passed = 0
            return fresh, b"" if fresh else ahead[start:]
        self._passed += len(jobs) * _DIGEST_BYTES
        if self._passed > (_MOST_AHEAD if resumes else MAX_BATCH_JOBS) * _DIGEST_BYTES:
            return fresh, b""
        return fresh, ahead[:start] + b"".join(map(_digest, fresh)) if fresh else ahead

    def _count_known(self, jobs: list[NewJob], ahead: bytes) -> int:
        for index, job in enumerate(jobs):
            if not ahead.startswith(_digest(job), self._passed + index * _DIGEST_BYTES):
                return index
        return len(jobs)


def _digest(job: NewJob) -> bytes:
    """Identify a job by its item's id if it has one, since that stays the same though a deploy changes the task."""
    placement, body = job
    identity = job_id.encode() if (job_id := own_id(placement)) else placement.line.encode() + body
    return blake2b(identity, digest_size=_DIGEST_BYTES).digest()
