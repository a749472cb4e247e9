"""Buffers a worker's log lines, and stores each in the worker's log and in the log of its job."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import json

from treadle.client.logs import job_log, worker_log
from treadle.engines import ops
from treadle.engines.bounds import in_pieces
from treadle.engines.forks import reset_in_child
from treadle.engines.primitives import Chunk, Logs
from treadle.engines.records import MAX_LOG_BYTES, MICRO
from treadle.model.fleet import LogLine
from treadle.tasks.context import CurrentJob
from treadle.worker.telemetry.periodic import PeriodicThread
from treadle.worker.telemetry.writes import WriteQueue

_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400
_MAX_BUFFERED_BYTES = 8 * 2**20
_CHUNK_BYTES = 16 * 2**10
_CHUNK_COST = 5 * 2**10  # Each chunk takes the store about as long as writing this many bytes.
_SHORTEST_GAP = 0.02
_PRUNE_EVERY = 10.0


class LogBuffer:
    """Holds captured lines until `thread` calls `flush`. When the buffer is full, it drops and counts new lines.

    A job's log is kept as long as finished jobs are, and at least an hour. If the log contains a warning, as it does
    after a failure, it is kept for at least a week.
    """

    def __init__(self, logs: Logs, thread: PeriodicThread, session: str, worker_id: str, keep: float) -> None:
        self.session = session
        self.worker_id = worker_id
        self._thread = thread
        self._logs = logs
        self._worker_log = worker_log(worker_id)
        self._keep = max(keep, _HOUR)
        self._buffer: list[tuple[int | None, int, bytes]] = []
        self._buffered_bytes = self._dropped = 0
        self._writes = WriteQueue[Chunk](f"{session}/logs", lambda *write: logs.append(*write))
        self._stored_at = 0.0
        self._prune_at = time.monotonic() + _PRUNE_EVERY
        reset_in_child(self, LogBuffer._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()  # A signal handler may log while this thread holds the lock.

    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None:
        encoded = json.encode(line) + b"\n"
        with self._lock:
            if self._buffered_bytes > _MAX_BUFFERED_BYTES:
                self._dropped += 1
                return
            self._buffer.append((job.key if job else None, level, encoded))
            self._buffered_bytes += len(encoded)
            if len(self._buffer) == 1:
                self._thread.run_soon(self.flush)

    def flush(self) -> float:
        """Store the buffered lines, and now and then delete expired logs. Returns the seconds until the next flush."""
        self._writes.send()  # While the store refuses, new lines stay in the buffer, which is bounded.
        if self._buffer:
            time.sleep(max(0, self._stored_at + _SHORTEST_GAP - time.monotonic()))
            self._stored_at = time.monotonic()
            chunks = list(self._take_chunks())
            self._writes.batches += in_pieces(chunks, [len(chunk.text) + _CHUNK_COST for chunk in chunks])
            self._writes.send()
        if time.monotonic() >= self._prune_at:
            ops.run(self._logs.delete([]))
            self._prune_at = time.monotonic() + _PRUNE_EVERY
        return _PRUNE_EVERY

    def _take_chunks(self) -> Iterator[Chunk]:
        with self._lock:
            buffered, dropped = self._buffer, self._dropped
            self._buffer, self._buffered_bytes, self._dropped = [], 0, 0
        if dropped:
            message = f"{dropped:,} log lines were not kept, since the store did not take them fast enough."
            now = datetime.now(UTC)
            note = LogLine(now, "WARNING", "treadle", message, None, self.session, None, None, None)
            buffered.append((None, logging.WARNING, json.encode(note) + b"\n"))
        by_job = defaultdict(list)
        for key, _, encoded in buffered:
            by_job[key].append(encoded)
        warned = {key for key, level, _ in buffered if level >= logging.WARNING}
        for key, lines in by_job.items():
            if key is not None:
                yield from _chunks(job_log(key), lines, max(self._keep, _WEEK * (key in warned)))
        yield from _chunks(self._worker_log, [encoded for _, _, encoded in buffered], _DAY)


def _chunks(log: str, lines: list[bytes], keep: float) -> Iterator[Chunk]:
    """Group whole lines into chunks, leaving out the oldest lines if the log's cap would drop them at once."""
    text = b"".join(lines)
    start = text.rfind(b"\n", 0, max(0, len(text) - MAX_LOG_BYTES)) + 1
    while start < len(text):
        end = text.find(b"\n", start + _CHUNK_BYTES) + 1 or len(text)
        yield Chunk(log, text[start:end].decode(), round(keep * MICRO))
        start = end
